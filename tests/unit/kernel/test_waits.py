"""What real processes wait for."""

import os
import re
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager

import pytest

from condor_hooks.kernel import procfs, sockets, waits
from tests.guest.machine import wait_for

PYTHON = f"exec {sys.executable} -ISc"
NAME = r"python[\d.]*"
CONNECTS = "import socket, select, sys; s = socket.create_connection(sys.argv[1:])"


@contextmanager
def running(script, *arguments, cwd=None):
    command = ["bash", "-c", script, "job", *map(str, arguments)]
    with subprocess.Popen(command, cwd=cwd, stdin=subprocess.PIPE, start_new_session=True) as job:

        def look():
            processes = [procfs.process(job.pid), *procfs.descendants(job.pid)]
            return waits.Look(processes, {}).waits()

        try:
            yield job, look
        finally:
            os.killpg(job.pid, signal.SIGKILL)


def settles_on(look, words):
    return wait_for(
        lambda: re.fullmatch(words, (found := look()).words) and found, words, 20, 0.005
    )


@pytest.mark.parametrize(
    ("script", "words"),
    [
        ("sleep 99 | sort", "sort: data from sleep; sleep: a timer; bash: its child"),
        ("yes | sleep 99", "sleep: a timer; yes: room to write to sleep; bash: its child"),
        ("exec cat", "cat: its input"),
        ("mkfifo pipe; exec cat pipe", "cat: a named pipe"),
        ("exec 3>a 4>a; flock 3; exec flock 4", "flock: a locked file that it holds itself"),
        ("exec 3>a; flock 3; flock a true 3>&-; :", "flock: a locked file that bash holds; .*"),
        (f"{PYTHON} 'import _thread; (l := _thread.allocate_lock()).acquire(); l.acquire()'", f"{NAME}: a lock"),
    ],
)  # fmt: skip
def test_a_wait_is_named_and_nothing_moves(tmp_path, script, words):
    with running(script, cwd=tmp_path) as (_, look):
        assert settles_on(look, words).progress is not None
        wait_for(lambda: look().progress == look().progress, "it to rest", 20, 0.005)


@pytest.mark.parametrize(
    "call",
    [
        "s.recv(1)",
        "s.settimeout(99); s.recv(1)",
        "select.select([s], [], [])",
        "e = select.epoll(); e.register(s, select.EPOLLIN); e.poll() and s.recv(1)",
    ],
)
def test_a_socket_has_its_peer_and_one_byte_from_it_is_progress(call):
    with socket.create_server(("127.0.0.1", 0)) as server:
        host, port = server.getsockname()
        program = f"{CONNECTS}\nwhile True: {call} and s.recv(0 if 'recv' in \"{call}\" else 1)"
        with running(f'{PYTHON} "$1" "$2" "$3"', program, host, port) as (_, look):
            words = f"{NAME}: a reply from {host}:{port}"
            with server.accept()[0] as peer:
                before = settles_on(look, words).progress
                peer.send(b"x")
                wait_for(lambda: look().progress != before, "its progress", 20, 0.005)


def test_a_suspended_job_is_not_known_to_rest():
    with running("exec sleep 99") as (job, look):
        settles_on(look, "sleep: a timer")
        job.send_signal(signal.SIGSTOP)
        wait_for(lambda: look().progress is None, "its suspension", 20, 0.005)


def test_a_job_that_has_a_gpu_open_is_not_known_to_rest(monkeypatch):
    monkeypatch.setattr(waits, "_GPUS", ("/dev/zero",))
    with running("exec sleep 99 3</dev/zero") as (_, look):
        assert settles_on(look, "sleep: a timer").progress is None


@pytest.mark.parametrize(
    ("field", "address"),
    [
        ("090200C0:0446", "192.0.2.9:1094"),
        ("B80D0120000000000000000001000000:01BB", "[2001:db8::1]:443"),
        ("0000000000000000FFFF0000090200C0:0050", "192.0.2.9:80"),
    ],
)
def test_a_peer_reads_as_people_write_it(field, address):
    assert sockets._address(field) == address
