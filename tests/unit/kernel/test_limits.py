"""When a process counts as having reached `ulimit -u`, `-n` or `-t`."""

import os
import subprocess
import sys

import pytest

from condor_hooks.kernel import limits, procfs

UID = 1000


@pytest.mark.parametrize(
    ("most", "threads", "reached"),
    [(5, 4, 5), (5, 3, None), (40, 40, 40), (40, 36, 40), (40, 35, None)],
)
def test_a_few_threads_may_have_ended_since(monkeypatch, most, threads, reached):
    job = [procfs.process(os.getpid())._replace(threads=threads)]
    monkeypatch.setattr(os, "getuid", lambda: UID)
    monkeypatch.setattr(limits, "limit", lambda pid, which: most)
    monkeypatch.setattr(procfs, "processes_of_user", lambda uid: job)
    assert limits.users_processes_reached(job) == reached


OPENS = """import os, resource, sys
most, free = map(int, sys.argv[1:]); resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
for fd in range(3, most - free): os.dup2(0, fd)
if free > 9: os.dup2(0, most - 1), os.dup2(0, most - 2)
os.write(1, b"x"); os.read(0, 1)"""


@pytest.mark.parametrize(
    ("most", "free", "reached"), [(32, 0, 32), (1024, 1, 1024), (1024, 2, None), (1024, 500, None)]
)
def test_open_files_are_at_their_limit_when_at_most_one_is_left(most, free, reached):
    command = [sys.executable, "-ISc", OPENS, str(most), str(free)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as job:
        job.stdout.read(1)
        assert limits.open_files_reached(procfs.process(job.pid)) == reached


def test_a_process_that_died_at_its_cpu_limit_has_used_all_of_it():
    with subprocess.Popen(["sh", "-c", "ulimit -t 1; while :; do :; done"]) as job:
        os.waitid(os.P_PID, job.pid, os.WEXITED | os.WNOWAIT)
        assert 1000 <= limits.counted_cpu_ms(job.pid) < 2000
    assert limits.counted_cpu_ms(job.pid) is None
