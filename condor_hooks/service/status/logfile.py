"""The service's log, CondorHooksLog, beside HTCondor's own and in their style."""

from __future__ import annotations

import errno
import io
import logging
import logging.handlers
import os
import stat
from pathlib import Path

from condor_hooks.condor.tools import ToolError, Tools

LOG_NAME = "CondorHooksLog"


def _open_plain_file(path: str, flags: int) -> int:
    """The user `condor` owns the folder, and must not be able to have root write elsewhere."""
    fd = os.open(path, flags | os.O_NOFOLLOW | os.O_NONBLOCK, 0o644)
    info = os.fstat(fd)
    if not stat.S_ISREG(info.st_mode) or info.st_nlink > 1:
        os.close(fd)
        raise OSError(errno.EPERM, "it is a hard link or no plain file", path)
    return fd


class LogFile(logging.handlers.RotatingFileHandler):
    def _open(self) -> io.TextIOWrapper:
        return open(self.baseFilename, "a", encoding="utf-8", opener=_open_plain_file)


def start_logging(tools: Tools) -> None:
    handler: logging.Handler
    try:
        handler = LogFile(Path(tools.knob("LOG"), LOG_NAME), maxBytes=10**7, backupCount=1)
    except (OSError, ToolError):
        handler = logging.StreamHandler()
    logging.basicConfig(
        level=logging.INFO,
        format="%(asctime)s %(message)s",
        datefmt="%m/%d/%y %H:%M:%S",
        handlers=[handler],
    )
