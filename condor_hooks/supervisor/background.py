"""Calls that can wait for the starter or the node service, kept off the loop that forwards
signals. They run in order, in one thread."""

from __future__ import annotations

import _thread
from _queue import SimpleQueue

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable


class Background:
    """Make it only after the job's fork, and while every signal is blocked."""

    def __init__(self) -> None:
        self._calls: SimpleQueue[Callable[[], object]] = SimpleQueue()
        self._failure: Exception | None = None
        self._has_thread = True
        try:
            _thread.start_new_thread(self._work, ())
        except RuntimeError:
            self._has_thread = False  # The user is at its limit of processes.

    def _work(self) -> None:
        while True:
            try:
                self._calls.get()()
            except Exception as error:
                self._failure = self._failure or error

    @property
    def is_behind(self) -> bool:
        return not self._calls.empty()

    def do(self, call: Callable[[], object]) -> None:
        if self._has_thread:
            self._calls.put(call)
        else:
            call()

    def catch_up(self) -> None:
        """Wait for every call so far, and raise the first error that one had."""
        done = _thread.allocate_lock()
        done.acquire()
        self.do(done.release)
        done.acquire()
        if self._failure:
            raise self._failure
