"""Asking the node service.

A request and its reply are each one ad on a connection of its own, so a restart of the service
breaks nothing. The service knows who asks from the kernel, not from the request.
"""

from __future__ import annotations

import posix as os
import sys

from condor_hooks.condor import ads, chirp

TYPE_CHECKING = False
if TYPE_CHECKING:
    import socket
    from collections.abc import Mapping

    from condor_hooks.verdict.evidence import Evidence
else:
    import _socket as socket

SOCKET_PATH = "/run/condor-hooks/node.sock"
MOST_BYTES = 4096  # of a request
DEADLINE_S = 10.0
# In `managed` a job's start waits for the service to hear from the startd.
PLACEMENT_DEADLINE_S = 90.0


class NodeError(Exception):
    pass


def connect(deadline_s: float) -> socket.socket:
    connection = socket.socket(socket.AF_UNIX)
    try:
        # With Python's own timeout the call would fail at once while another user floods the
        # service's backlog. With the kernel's, it waits its turn.
        timeval = int(deadline_s).to_bytes(8, sys.byteorder) + bytes(8)
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_SNDTIMEO, timeval)
        connection.connect(SOCKET_PATH)
        connection.settimeout(deadline_s)
    except OSError:
        connection.close()
        raise
    return connection


def start_time() -> int:
    """Changes whenever the service starts; 0 while it is down."""
    try:
        return os.stat(SOCKET_PATH).st_ctime_ns
    except OSError:
        return 0


def ask(request: str, deadline_s: float = DEADLINE_S, **fields: ads.Value) -> ads.Ad:
    return _send(ads.format_ad({"Request": request, **fields}), deadline_s)


def relay_chirp(port_and_cookie: Mapping[str, ads.Value], lines: list[str]) -> None:
    """Have the service send these chirp lines, in as few requests as will hold them."""
    head = ads.format_ad({"Request": "chirp", **port_and_cookie})
    requests = [head]
    for number, line in enumerate(lines):
        row = f"Line{number} = {line}\n"
        if len((requests[-1] + row).encode()) >= MOST_BYTES:
            requests.append(head)
        requests[-1] += row
    try:
        for request in requests:
            _send(request, chirp.REPLY_DEADLINE_S + DEADLINE_S)
    except NodeError as error:
        raise chirp.ChirpError(f"the job has no network, and {error}") from None


def _send(request: str, deadline_s: float) -> ads.Ad:
    received = b""
    try:
        connection = connect(deadline_s)
        try:
            connection.sendall(request.encode() + b"\n")
            while chunk := connection.recv(4096):
                received += chunk
        finally:
            connection.close()
    except OSError as error:
        raise NodeError(f"the node service does not answer ({error.strerror or error})") from None
    reply = ads.Ad(received.decode(errors="replace"))
    if not reply.flag("Ok"):
        raise NodeError(f"the node service refused: {reply.text('Error') or 'no reply'}")
    return reply


def add_to_evidence(e: Evidence) -> None:
    """Complete the evidence with what only root can see."""
    try:
        known = ask("ending", Signal=e.signal, OomKills=e.oom_kills)
    except NodeError as error:
        if e.signal or e.oom_kills:
            e.notes += (f"The sender and the kernel log were not checked: {error}.",)
        return
    merge_into(e, known)


def merge_into(e: Evidence, known: ads.Ad) -> None:
    """`known` is what the service knows of the job's ending."""
    from condor_hooks.verdict import evidence as facts

    e.escaped = known.integer("Escaped") or 0
    if "Sender" in known:
        e.sender = facts.Sender(known.text("Origin"), known.text("Sender"))
    if "OomDaemon" in known:
        e.oom_daemon = facts.Sender(facts.FROM_OOM_DAEMON, known.text("OomDaemon"))
    if "Blind" in known and (e.signal or e.oom_kills):
        e.notes += (f"Not checked: {known.text('Blind')}.",)
    if known.integer("OomKills"):
        e.oom_victim = known.text("OomVictim")
        e.oom_kills = known.integer("OomKills")
    logged = frozenset(known.text("OomCauses").split())
    if logged:
        # Where both speak, the log names the limit that the counters could only call "outside".
        # Only the counters know that an earlier job's leftovers filled the slot.
        if facts.PARENT in e.oom_causes:
            logged -= {facts.OWN}
        e.oom_causes = logged | (e.oom_causes - {facts.OUTSIDE})
        e.main_oom_cause = known.text("MainOomCause") or e.main_oom_cause
