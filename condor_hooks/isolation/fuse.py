"""Keeping FUSE working inside a user namespace, where fusermount is no longer setuid.

The namespace's init may still mount there. So fusestandin.py is mounted over fusermount, and asks
the init to run the original with that one capability.
"""

from __future__ import annotations

import os
import signal
import stat
import sys
from collections.abc import Container

from condor_hooks.kernel import files, libc

REQUEST = signal.SIGRTMIN  # Unlike the classic signals, two of these are not merged.
_FOLDERS = ("/usr/bin", "/bin", "/usr/local/bin")
_NAMES = ("fusermount3", "fusermount")
_STAND_IN = os.path.join(os.path.dirname(__file__), "fusestandin.py")


def _setuid_fusermounts() -> list[str]:
    """Only those that would have worked: a site can forbid them, or all setuid programs."""
    found: dict[tuple[int, int], str] = {}
    for path in (f"{folder}/{name}" for folder in _FOLDERS for name in _NAMES):
        if os.access(path, os.R_OK | os.X_OK) and (info := os.stat(path)).st_mode & stat.S_ISUID:
            found.setdefault((info.st_dev, info.st_ino), os.path.realpath(path))
    return list(found.values()) if found and not libc.prctl(libc.PR_GET_NO_NEW_PRIVS, 0) else []


def stand_ins() -> dict[str, bytes]:
    """By path. Call it in the process that has made the namespaces."""
    paths = _setuid_fusermounts()
    if not paths:
        return {}
    # The loader ignores these two for a setuid program, and they could stop Python.
    start = f"#!/usr/bin/env -S -u LD_LIBRARY_PATH -u LD_PRELOAD {sys.executable} -IS\n"
    program = start + files.read(_STAND_IN)
    home = os.readlink("/proc/self/ns/mnt")
    scripts = {}
    for path in paths:
        with open(path, "rb") as original:
            scripts[path] = f"{program}\nmain({home!r}, '{original.read().hex()}')\n".encode()
    return scripts


def serve(asker: int, stand_ins: Container[str]) -> None:
    """Become the stand-in's other half. Call it in a child of the init."""
    os.chdir(f"/proc/{asker}/cwd")
    # The words before the stand-in's own path are its interpreter and that one's options. The job
    # chooses those words, and must not get the capability for any other program.
    path = os.path.realpath(files.read(f"/proc/{asker}/cmdline").split("\0")[2])
    if path in stand_ins:
        libc.keep_only_capability(libc.CAP_SYS_ADMIN)
        signal.pthread_sigmask(signal.SIG_SETMASK, [])
        os.execve(path, [path], {"CONDOR_HOOKS_FUSE_ASKER": str(asker)})
