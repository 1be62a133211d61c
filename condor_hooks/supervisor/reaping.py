"""Reaping, and the records by which the init and the starting job report to the supervisor."""

from __future__ import annotations

import posix as os

from condor_hooks.kernel import files
from condor_hooks.kernel.signals import signal

RECORD_BYTES = 256  # below PIPE_BUF, so that records from two writers never mix
_PEEK = os.WEXITED | os.WNOWAIT | os.WNOHANG

INIT = "init"  # its PID as the supervisor sees it
STARTED = "started"  # the job's PID as the supervisor sees it, and as the job does
NO_NAMESPACE = "no-namespace"  # why not
NO_CGROUP = "no-cgroup"  # why not
NO_EXEC = "no-exec"  # errno
ENDED = "ended"  # the main process's raw wait status
KILLED = "killed"  # the largest resident size of a process that died of SIGKILL, and its name

TYPE_CHECKING = False
if TYPE_CHECKING:
    Record = tuple[str, int, str]


def report(fd: int, kind: str, number: int = 0, text: str = "") -> None:
    record = f"{kind} {number} {text}".encode(errors="replace")
    os.write(fd, record[:RECORD_BYTES].ljust(RECORD_BYTES, b"\0"))


def decode(data: bytes) -> list[Record]:
    pieces = (data[at : at + RECORD_BYTES] for at in range(0, len(data), RECORD_BYTES))
    rows = (piece.rstrip(b"\0").decode(errors="replace").split(" ", 2) for piece in pieces)
    return [(kind, int(number), text) for kind, number, text in rows]


def has_children() -> bool:
    try:
        os.waitid(os.P_ALL, 0, _PEEK)
    except ChildProcessError:
        return False
    return True


def reap_one(main: int) -> list[Record] | None:
    """Reap a child and return what is worth reporting; None if no child is ready or left."""
    try:
        ready = os.waitid(os.P_ALL, 0, _PEEK)
    except ChildProcessError:
        return None
    if ready is None:
        return None
    records = []
    if ready.si_code == os.CLD_KILLED and ready.si_status == signal.SIGKILL:
        # Without root this is the only way to an OOM victim's name: when the kernel kills the
        # whole job, everything is orphaned to us, and the victim is the largest.
        name = files.read_or_empty(f"/proc/{ready.si_pid}/comm")[:-1]
        _, status, usage = os.wait4(ready.si_pid, 0)
        records.append((KILLED, usage.ru_maxrss, name))
    else:
        _, status = os.waitpid(ready.si_pid, 0)  # wait4 would load the `resource` module
    return [*records, (ENDED, status, "")] if ready.si_pid == main else records
