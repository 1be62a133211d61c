"""Calls that can wait for the starter or the service, kept off the loop that forwards signals."""

from __future__ import annotations

import threading
from collections.abc import Callable
from queue import SimpleQueue


def start_thread(body: Callable[[], object]) -> threading.Thread | None:
    """None if the user is at its limit of processes. Call it only after the job's fork."""
    thread = threading.Thread(target=body, daemon=True)
    try:
        thread.start()
    except RuntimeError:
        return None
    return thread


class Background:
    """The calls run in order, in one thread. Without a thread they wait for the job's end."""

    def __init__(self) -> None:
        self._calls: SimpleQueue[Callable[[], object] | None] = SimpleQueue()
        self._failure: Exception | None = None
        self._thread = start_thread(self._work)

    def _work(self) -> None:
        while call := self._calls.get():
            try:
                call()
            except Exception as error:
                self._failure = self._failure or error

    @property
    def is_behind(self) -> bool:
        return not self._calls.empty()

    def do(self, call: Callable[[], object]) -> None:
        self._calls.put(call)

    def finish(self) -> None:
        """Wait for every call, and raise the first error that one had."""
        self._calls.put(None)
        if self._thread:
            self._thread.join()
        else:
            self._work()
        if self._failure:
            raise self._failure
