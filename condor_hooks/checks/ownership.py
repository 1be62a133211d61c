"""Root runs the node service, so whoever can change its code can become root."""

from __future__ import annotations

import os
import stat
from collections.abc import Iterable, Iterator
from pathlib import Path

from condor_hooks.checks.finding import Finding, critical, ok
from condor_hooks.checks.node import ExaminedNode, Launcher
from condor_hooks.install.render import SERVICE_LIBRARIES
from condor_hooks.kernel import procfs

_IMPORTED = ("condor_hooks", *SERVICE_LIBRARIES)
_NOT_IMPORTED = {"site-packages", "dist-packages", "test"}  # parts of the standard library's folder
_SHOWN = 3


def _has_acl(path: Path) -> bool:
    try:
        return "system.posix_acl_access" in os.listxattr(path)
    except OSError:
        return False


def who_else_can_write(path: Path, only_passed_through: bool = False) -> str:
    """Empty if only root can. Nobody can swap root's entry in a sticky folder, such as /tmp."""
    try:
        found = path.lstat()
    except OSError:
        return ""
    if stat.S_ISLNK(found.st_mode):
        return ""  # Its folder and its target decide.
    if found.st_uid != 0:
        return f"belongs to {procfs.user_name(found.st_uid)}"
    if only_passed_through and found.st_mode & stat.S_ISVTX:
        return ""
    if found.st_mode & stat.S_IWOTH:
        return "is writable by everyone"
    if found.st_mode & stat.S_IWGRP and _has_acl(path):
        return "is writable through its ACL"
    if found.st_mode & stat.S_IWGRP and found.st_gid != 0:
        return f"is writable by group {found.st_gid}"
    return ""


def _everything_in(tree: Path) -> Iterator[Path]:
    yield tree
    for folder, folders, names in os.walk(tree):
        folders[:] = [name for name in folders if name not in _NOT_IMPORTED]
        yield from (Path(folder, name) for name in (*folders, *names))


def weak_spots(entries: Iterable[Path], trees: Iterable[Path]) -> dict[Path, str]:
    """What others can write among `entries`, in `trees`, and on the way to either."""
    used = [*entries, *(path for tree in trees if tree.exists() for path in _everything_in(tree))]
    used += [Path(os.path.realpath(path)) for path in used if path.is_symlink()]
    folders = {path.parent for path in used}
    folders |= {Path(os.path.realpath(folder)) for folder in folders}
    passed = {step for folder in folders for step in (folder, *folder.parents)}
    spots = {path: who_else_can_write(path, only_passed_through=True) for path in passed}
    spots.update({path: who_else_can_write(path) for path in used})
    return {path: spots[path] for path in sorted(path for path in spots if spots[path])}


def _code(launcher: Launcher) -> list[Path]:
    python = Path(os.path.realpath(launcher.python))
    standard = python.parent.parent.glob(f"lib*/{python.name}")
    return [*standard, *(folder / name for folder in launcher.import_path for name in _IMPORTED)]


def service_code(node: ExaminedNode) -> Iterator[Finding]:
    script = Path(node.master["CONDOR_HOOKS_NODE"].value)
    launcher = Launcher.read(script)
    entries = [node.execute_file, script]
    if launcher:
        entries += [launcher.python, *launcher.import_path]
    spots = weak_spots(entries, _code(launcher) if launcher else [])
    if not spots:
        yield ok("Only root can change the code that the node service runs.")
        return
    outermost = [path for path in spots if not spots.keys() & set(path.parents)]
    listed = "; ".join(f"{path} {spots[path]}" for path in outermost[:_SHOWN])
    more = f"; and {len(outermost) - _SHOWN} more" if len(outermost) > _SHOWN else ""
    yield critical(
        f"Root runs the node service from code that another user can change: {listed}{more}.",
        "Install condor-hooks as root with umask 022, in a place that only root can write, such "
        f"as /opt/condor-hooks; then from there: {node.configure_execute()}",
    )
