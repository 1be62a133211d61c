"""The service's way to a job's ad: the chirp port of the job's starter."""

from __future__ import annotations

import re
from concurrent.futures import Future, ThreadPoolExecutor
from functools import lru_cache

import psutil

from condor_hooks.condor.ads import Ad
from condor_hooks.condor.chirp import Chirp, ChirpError
from condor_hooks.kernel.procfs import Identity, is_alive

# A backslash at the end would join two lines into one.
_OUR_KINDS = re.compile(r"(set_job_attr(_delayed)? Chirp\w+|ulog) ([^\\]|\\.)*")
_MOST_AT_ONCE = 64


@lru_cache(maxsize=1024)
def _host(starter: Identity, port: int | None) -> str:
    for one in psutil.net_connections("tcp"):
        listens = one.status == psutil.CONN_LISTEN and one.pid == starter[0]
        if listens and one.laddr and one.laddr.port == port:
            return one.laddr.ip
    raise ChirpError(f"the starter does not listen on port {port}")


def chirp_of(starter: Identity, request: Ad) -> Chirp:
    """A request comes from the job, so root connects only to a port that the kernel says is its
    starter's. That takes a while: call this in a thread."""
    port, cookie = request.integer("Port"), request.text("Cookie")
    if not cookie.isalnum():
        raise ChirpError("that is no chirp cookie")
    return Chirp([_host(starter, port), str(port), cookie])


class ChirpRelay:
    """Passes on updates for supervisors that NO_JOB_NETWORKING has cut off from their starter.

    Only updates: a connection, or chirp's file access, would be a way out for the job.
    """

    def __init__(self) -> None:
        self._threads = ThreadPoolExecutor(_MOST_AT_ONCE)
        self._under_way: dict[Identity, tuple[Ad, Future[None]]] = {}

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)

    def has_sent(self, starter: Identity, request: Ad) -> bool:
        """Call it until it is true or raises. A starter has one request under way at a time."""
        if starter not in self._under_way:
            self._under_way[starter] = request, self._threads.submit(_pass_on, starter, request)
        current, outcome = self._under_way[starter]
        if not outcome.done():
            return False
        del self._under_way[starter]
        if current is request:
            outcome.result()
        return current is request

    def forget_the_gone(self) -> None:
        self._under_way = {s: sent for s, sent in self._under_way.items() if is_alive(s)}


def _pass_on(starter: Identity, request: Ad) -> None:
    lines = [text for name, text in request.expressions.items() if name.startswith("line")]
    if not all(map(_OUR_KINDS.fullmatch, lines)):
        raise ChirpError("only Chirp attributes and log events are passed on")
    chirp_of(starter, request).exchange(lines)
