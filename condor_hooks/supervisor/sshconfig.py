"""Keeping ssh working inside a user namespace.

There root's files appear to be nobody's, and ssh stops at an included config file that is
neither root's nor the user's. So the job sees copies of those files that belong to its user.
"""

from __future__ import annotations

import posix as os

from condor_hooks.kernel import files

_SYSTEM_CONFIG = "/etc/ssh/ssh_config"
_MOST_FILES = 64


def _expand(pattern: str) -> list[str]:
    """Without `glob`, which would load `re` for every job: one * in the last component."""
    path = pattern if pattern.startswith("/") else f"{files.dirname(_SYSTEM_CONFIG)}/{pattern}"
    folder, name = files.dirname(path), files.basename(path)
    head, star, tail = name.partition("*")
    try:
        names = [n for n in os.listdir(folder) if n.startswith(head) and n.endswith(tail)]
    except OSError:
        return []
    return [f"{folder}/{n}" for n in sorted(names) if star or n == name]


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
        try:
            found[path] = files.read_bytes(path)
        except OSError:
            pass  # ssh could not have read it either
    return found
