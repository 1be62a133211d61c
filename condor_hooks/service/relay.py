"""Runs under the startd and prints what the node service sends. Standard library only."""

from __future__ import annotations

import sys

from condor_hooks.supervisor import nodelink

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping

_SILENCE_S = 45.0  # the service sends at least an empty line every 10 s


def main(_written: Mapping[str, str]) -> None:
    pending = b""
    try:
        service = nodelink.connect(_SILENCE_S)
        service.sendall(b'Request = "relay"\n\n')
        while chunk := service.recv(65536):
            *lines, pending = (pending + chunk).split(b"\n")
            sys.stdout.buffer.write(b"".join(line + b"\n" for line in lines if line))
            sys.stdout.buffer.flush()
    except OSError:
        pass  # wrappers/node-ad now says that the service is down.
