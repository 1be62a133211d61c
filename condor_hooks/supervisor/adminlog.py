"""Messages for the administrator. We run as the job's user and its stderr is not ours: syslog."""

from __future__ import annotations

import posix as os

from condor_hooks.condor.ads import harmless

TYPE_CHECKING = False
_USER_WARNING = 12  # facility 1, severity 4


def warn(job_id: str, message: str) -> None:
    if TYPE_CHECKING:
        import socket
    else:
        import _socket as socket

    line = f"<{_USER_WARNING}>condor-hooks[{os.getpid()}]: {harmless(f'job {job_id}: {message}')}"
    try:
        # Not the syslog module, which waits for ever on a stuck syslog daemon.
        log = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        try:
            log.sendto(line.encode(), socket.MSG_DONTWAIT, "/dev/log")
        finally:
            log.close()
    except OSError:
        pass  # There is nowhere else to say it.


def describe_bug(error: BaseException) -> str:
    trace = error.__traceback__
    while trace and trace.tb_next:
        trace = trace.tb_next
    where = f" at {trace.tb_frame.f_code.co_filename}:{trace.tb_lineno}" if trace else ""
    return f"{type(error).__name__}: {error}{where}"
