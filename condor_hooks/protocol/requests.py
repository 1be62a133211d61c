"""Requests to the node service, which service/answering/handlers.py answers.

A request and its reply are each one ad on a connection of its own, so a restart of the service
breaks nothing. The two sides can be of different versions: fields are added, never changed.
"""

from __future__ import annotations

import itertools
import os
import signal
import socket
import struct
from collections.abc import Iterator, Mapping

from condor_hooks.condor import chirp
from condor_hooks.condor.ads import Ad, Value, format_ad
from condor_hooks.verdict.decide import Verdict
from condor_hooks.verdict.gpu_errors import GpuError
from condor_hooks.verdict.observations import LostProcess, Sender, ServiceReport
from condor_hooks.verdict.words import OomLimit, Origin

SOCKET_PATH = "/run/condor-hooks/node.sock"
MOST_BYTES = 4096  # of a request
DEADLINE_S = 10.0

# The service's only way to speak first. It sends these to a supervisor that has asked for them.
LOST_PROCESS_SIGNAL, OOM_DAEMON_SIGNAL = NOTICES = signal.SIGRTMAX - 1, signal.SIGRTMAX

# A newer service can have more words, and what we cannot read is unknown.
_ORIGINS = {origin.value: origin for origin in Origin}
_LIMITS = {limit.value: limit for limit in OomLimit}


class ServiceError(Exception):
    pass


def connect(deadline_s: float) -> socket.socket:
    connection = socket.socket(socket.AF_UNIX)
    try:
        # With Python's own timeout the call would fail at once while another user floods the
        # service's backlog. With the kernel's, it waits its turn.
        timeval = struct.pack("ll", *divmod(int(deadline_s * 1e6), 10**6))
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_SNDTIMEO, timeval)
        connection.connect(SOCKET_PATH)
        connection.settimeout(deadline_s)
    except OSError:
        connection.close()
        raise
    return connection


def service_start_time() -> int:
    """Changes whenever the service starts; 0 while it is down."""
    try:
        return os.stat(SOCKET_PATH).st_ctime_ns
    except OSError:
        return 0


def _send(request: str, deadline_s: float) -> Ad:
    try:
        with connect(deadline_s) as connection, connection.makefile("rb") as replies:
            connection.sendall(request.encode() + b"\n")
            reply = Ad(replies.read().decode(errors="replace"))
    except OSError as error:
        cause = error.strerror or error
        raise ServiceError(f"the node service does not answer ({cause})") from None
    if not reply.flag("Ok"):
        raise ServiceError(f"the node service refused: {reply.text('Error') or 'no reply'}")
    return reply


def ask(request: str, deadline_s: float = DEADLINE_S, /, **fields: Value) -> Ad:
    return _send(format_ad({"Request": request, **fields}), deadline_s)


def relay_chirp(port_and_cookie: Mapping[str, Value], lines: list[str]) -> None:
    """Have the service send these chirp lines, in as few requests as will hold them."""
    head = format_ad({"Request": "chirp", **port_and_cookie})
    requests = [head]
    for number, line in enumerate(lines):
        row = f"Line{number} = {line}\n"
        if len((requests[-1] + row).encode()) >= MOST_BYTES:
            requests.append(head)
        requests[-1] += row
    try:
        for request in requests:
            _send(request, chirp.REPLY_DEADLINE_S + DEADLINE_S)
    except ServiceError as error:
        raise chirp.ChirpError(f"the job has no network, and {error}") from None


def summary(verdict: Verdict, job: str, user: str) -> dict[str, Value]:
    """The fields of a "concluded" request, and of the verdict's line in the service's log."""
    return {
        "Job": job,
        "User": user,
        "Class": verdict.exit_class,
        "Cause": verdict.cause,
        "Verified": verdict.is_verified,
        "Action": verdict.action,
        "KilledBy": verdict.killed_by or None,
    }


def encode_report(report: ServiceReport) -> dict[str, Value]:
    lost: dict[str, Value] = {}
    for n, (name, number, sender) in enumerate(report.lost):
        lost.update({f"LostName{n}": name, f"LostSignal{n}": number})
        if sender:
            lost.update({f"LostOrigin{n}": sender.origin, f"LostSender{n}": sender.description})
    return {
        **lost,
        **dict(zip(("OutsideOrigin", "OutsideSender"), report.outside_sender or ())),
        "OutsideSignal": report.outside_signal,
        **dict(zip(("GpuXid", "GpuText", "GpuSecondsAgo"), report.gpu_error or ())),
        "LostCount": report.lost_count,
        "SawEveryProcess": report.saw_every_process,
        "HasLostEvidence": report.has_lost_evidence,
        "StartdIsShuttingDown": report.startd_is_shutting_down,
        "OomWasConfined": report.oom_was_confined,
        "StackWasFull": report.stack_was_full,
        "Escaped": report.escaped,
        "OomKills": report.oom_kills,
        "OomCauses": " ".join(sorted(report.oom_limits)),
        "LacksOomCause": report.lacks_oom_limit,
        "OomVictim": report.first_oom_victim,
        "MainIsOomVictim": report.main_is_oom_victim,
        "MainOomCause": report.main_oom_limit or "",
        "OomDaemon": report.oom_daemon.description if report.oom_daemon else None,
        "Origin": report.sender.origin if report.sender else None,
        "Sender": report.sender.description if report.sender else None,
        "Blind": report.blind_spots or None,
    }


def _sender(reply: Ad, origin: str, description: str) -> Sender | None:
    whence = _ORIGINS.get(reply.text(origin))
    return Sender(whence, reply.text(description)) if whence else None


def _lost(reply: Ad) -> Iterator[LostProcess]:
    for n in itertools.takewhile(lambda n: f"LostName{n}" in reply, itertools.count()):
        sender = _sender(reply, f"LostOrigin{n}", f"LostSender{n}")
        if sender or f"LostOrigin{n}" not in reply:  # No sender would mean a fault.
            number = reply.integer(f"LostSignal{n}") or 0
            yield LostProcess(reply.text(f"LostName{n}"), number, sender)


def _gpu_error(reply: Ad) -> GpuError | None:
    xid, seconds_ago = reply.integer("GpuXid"), reply.integer("GpuSecondsAgo") or 0
    return None if xid is None else GpuError(xid, reply.text("GpuText"), seconds_ago)


def decode_report(reply: Ad) -> ServiceReport:
    daemon = reply.text("OomDaemon")
    main_limit = _LIMITS.get(reply.text("MainOomCause"))
    return ServiceReport(
        blind_spots=reply.text("Blind"),
        sender=_sender(reply, "Origin", "Sender"),
        saw_every_process=reply.flag("SawEveryProcess"),
        has_lost_evidence=reply.flag("HasLostEvidence"),
        lost=tuple(_lost(reply)),
        lost_count=reply.integer("LostCount") or 0,
        startd_is_shutting_down=reply.flag("StartdIsShuttingDown"),
        oom_was_confined=reply.flag("OomWasConfined"),
        oom_daemon=Sender(Origin.OOM_DAEMON, daemon) if daemon else None,
        oom_kills=reply.integer("OomKills") or 0,
        oom_limits=frozenset(filter(None, map(_LIMITS.get, reply.text("OomCauses").split()))),
        lacks_oom_limit=reply.flag("LacksOomCause"),
        first_oom_victim=reply.text("OomVictim"),
        main_is_oom_victim=reply.flag("MainIsOomVictim") if "MainIsOomVictim" in reply else None,
        main_oom_limit=main_limit,
        stack_was_full=reply.flag("StackWasFull"),
        escaped=reply.integer("Escaped"),
        gpu_error=_gpu_error(reply),
        outside_signal=reply.integer("OutsideSignal"),
        outside_sender=_sender(reply, "OutsideOrigin", "OutsideSender"),
    )
