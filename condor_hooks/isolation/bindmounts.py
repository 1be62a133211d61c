"""Mounting our own files over the node's, in the job's mount namespace alone."""

from __future__ import annotations

import os

from condor_hooks.kernel import libc

# Any folder will do, since it is hidden only until the files are in place.
_SCRATCH = "/proc"
_FLAGS = libc.MS_NOSUID | libc.MS_NODEV


def mount_over(contents: dict[str, bytes]) -> None:
    """The files belong to the job's user, who cannot change them. A script is executable."""
    if not contents:
        return
    libc.mount("tmpfs", _SCRATCH, "tmpfs", _FLAGS)
    try:
        for number, (path, content) in enumerate(contents.items()):
            copy = f"{_SCRATCH}/{number}"
            with open(copy, "wb") as file:
                file.write(content)
            os.chmod(copy, 0o555 if content.startswith(b"#!") else 0o444)
            libc.mount(copy, path, "", libc.MS_BIND)
        libc.mount("", _SCRATCH, "", _FLAGS | libc.MS_REMOUNT | libc.MS_RDONLY)
    finally:
        libc.unmount(_SCRATCH)
