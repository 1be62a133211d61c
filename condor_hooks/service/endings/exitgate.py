"""Keeping the news of a supervisor's death from its starter until we have given the verdict.

The starter ends the run as soon as it can reap the wrapper. A process cannot be reaped while a
tracer has yet to reap one of its threads (ptrace(2)). So each supervisor has a thread that does
nothing, the gate traces that thread, and after a SIGKILL the gate reaps it only on our word.

Rejected: a starter exit hook. When one exits, the starter leaves too, whether or not it has sent
the job's output. A hook that stays instead costs each job a timeout, and its output if killed.

The gate is a process of its own that does nothing else, so a service that hangs delays no job that
ends normally, and a killed one by `LONGEST_HOLD_S`. If either dies, the kernel lets all go, and a
gate that hangs is killed by its watchdog.
"""

from __future__ import annotations

import math
import os
import select
import signal
import socket
import time
from collections.abc import Iterator
from contextlib import suppress

from condor_hooks.kernel import libc, procfs
from condor_hooks.kernel.forks import fork
from condor_hooks.verdict.words import StrEnum

LONGEST_HOLD_S = 25.0
HUNG_AFTER_S = 8  # For this long, a gate that hangs keeps jobs from ending.


# A message is one of these words and the ID of the traced thread.
class _Order(StrEnum):
    WATCH = "watch"
    RELEASE = "release"


class News(StrEnum):
    KILLED = "killed"
    ENDED = "ended"
    UNTRACEABLE = "untraceable"


def _send(line: socket.socket, word: str, thread: int) -> None:
    with suppress(OSError):  # The other side hangs or has gone, and the deadline takes over.
        line.send(f"{word} {thread}".encode())


def _receive(line: socket.socket) -> Iterator[tuple[str, int]]:
    with suppress(BlockingIOError):
        while message := line.recv(64):
            word, thread = message.decode().split()
            yield word, int(thread)
        raise ConnectionResetError("the other side of the exit gate has gone")


class _Tracer:
    def __init__(self, service: socket.socket) -> None:
        self._service = service
        self._release_at: dict[int, float] = {}  # infinite while the thread lives

    def run(self) -> None:
        libc.prctl(libc.PR_SET_NAME, b"condor-exitgate")
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGCHLD])
        deaths = libc.signalfd([signal.SIGCHLD])
        watchdog = libc.Watchdog(HUNG_AFTER_S)
        while True:
            wait = min(self._release_at.values(), default=math.inf) - time.monotonic()
            select.select([self._service.fileno(), deaths], [], [], max(0, min(wait, 1)))
            watchdog.feed()
            libc.read_signals(deaths)
            for word, thread in _receive(self._service):
                if word == _Order.WATCH:
                    self._watch(thread)
                elif self._release_at.get(thread, math.inf) < math.inf:
                    self._release_at[thread] = 0
            for thread in list(self._release_at):
                self._look_at(thread)

    def _watch(self, thread: int) -> None:
        try:
            libc.trace_and_stop(thread)
        except OSError:
            found = procfs.process(thread)
            is_alive = found and not found.exiting
            _send(self._service, News.UNTRACEABLE if is_alive else News.ENDED, thread)
        else:
            self._release_at[thread] = math.inf

    def _look_at(self, thread: int) -> None:
        if self._release_at[thread] == math.inf:
            seen = os.waitid(os.P_PID, thread, os.WEXITED | os.WNOHANG | os.WNOWAIT)
            if seen is None or seen.si_code not in (os.CLD_EXITED, os.CLD_KILLED, os.CLD_DUMPED):
                return
            killed = (seen.si_code, seen.si_status) == (os.CLD_KILLED, signal.SIGKILL)
            self._release_at[thread] = time.monotonic() + (LONGEST_HOLD_S if killed else 0)
            _send(self._service, News.KILLED if killed else News.ENDED, thread)
        if time.monotonic() >= self._release_at[thread]:
            del self._release_at[thread]
            os.waitpid(thread, 0)


class ExitGate:
    """The service's side. The child that it forks takes no lock, so other threads do no harm."""

    def __init__(self) -> None:
        self.socket, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET | socket.SOCK_NONBLOCK)

        def become_gate() -> None:
            # Above all, the gate must not keep the service's lock, or its end of our socket.
            for fd in set(map(int, os.listdir("/proc/self/fd"))) - {0, 1, 2, theirs.fileno()}:
                with suppress(OSError):  # the one that listed them
                    os.close(fd)
            _Tracer(theirs).run()

        with theirs:
            self.pid = fork(become_gate)

    @property
    def is_stopped(self) -> bool:
        process = procfs.process(self.pid)
        return process is not None and process.state in "Tt"

    def close(self) -> None:
        """The gate then ends, if it has not already."""
        self.socket.close()
        os.waitpid(self.pid, 0)

    def watch(self, thread: int) -> None:
        _send(self.socket, _Order.WATCH, thread)

    def release(self, thread: int) -> None:
        _send(self.socket, _Order.RELEASE, thread)

    def news(self) -> Iterator[tuple[News, int]]:
        return ((News(word), thread) for word, thread in _receive(self.socket))
