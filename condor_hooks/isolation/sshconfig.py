"""Keeping ssh working inside a user namespace.

There root's files appear to be nobody's, and ssh stops at an included config file that is
neither root's nor the user's. So the job sees copies of those files that belong to its user.
"""

from __future__ import annotations

import glob
import os
from contextlib import suppress

from condor_hooks.kernel import files

_SYSTEM_CONFIG = "/etc/ssh/ssh_config"
_MOST_FILES = 64


def _expand(pattern: str) -> list[str]:
    return sorted(glob.glob(os.path.join(os.path.dirname(_SYSTEM_CONFIG), pattern)))


def included_files(config: str = _SYSTEM_CONFIG) -> list[str]:
    found = [config]
    for path in found:
        lines = files.read_or_empty(path).splitlines()
        for line in (line for line in lines if "include" in line.lower()):
            keyword, *patterns = line.replace("=", " ").replace('"', "").split()
            for pattern in patterns if keyword.lower() == "include" else ():
                found += [p for p in _expand(pattern) if p not in found][: _MOST_FILES - len(found)]
    return found[1:]


def copies() -> dict[str, bytes]:
    found = {}
    for path in included_files():
        with suppress(OSError), open(path, "rb") as file:  # ssh could not have read it either.
            found[path] = file.read()
    return found
