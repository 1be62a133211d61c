"""The TCP connections of this network namespace, by the inode that a descriptor shows."""

from __future__ import annotations

import socket
import struct
from collections.abc import Iterator
from contextlib import suppress

from condor_hooks.kernel import files

# linux/netlink.h, sock_diag.h, inet_diag.h and tcp.h
_NETLINK_SOCK_DIAG, _SOCK_DIAG_BY_FAMILY, _DUMP_REQUEST = 4, 20, 0x301
_INET_DIAG_INFO, _CONNECTED_STATES = 2, 0xFFF & ~(1 << 6 | 1 << 7 | 1 << 10)
_INODE_AT, _ATTRIBUTES_AT, _BYTE_COUNTS_AT = 84, 88, 120


def _address(field: str) -> str:
    host, _, port = field.partition(":")
    packed = struct.pack(
        f"={len(host) // 8}I", *struct.unpack(f">{len(host) // 8}I", bytes.fromhex(host))
    )
    if len(packed) == 4:
        return f"{socket.inet_ntoa(packed)}:{int(port, 16)}"
    text = socket.inet_ntop(socket.AF_INET6, packed)
    return f"{text.removeprefix('::ffff:') if '.' in text else f'[{text}]'}:{int(port, 16)}"


def peers() -> dict[int, str]:
    """A socket that listens has "". On a large machine this takes tens of milliseconds."""
    found = {}
    for table in "tcp", "tcp6":
        for line in files.read_or_empty(f"/proc/net/{table}").splitlines()[1:]:
            fields = line.split()
            found[int(fields[9])] = "" if fields[2].endswith(":0000") else _address(fields[2])
    return found


def _diagnoses(family: int) -> Iterator[bytes]:
    wanted = family, socket.IPPROTO_TCP, 1 << _INET_DIAG_INFO - 1, _CONNECTED_STATES
    request = struct.pack("=IHH8xBBBxI48x", 72, _SOCK_DIAG_BY_FAMILY, _DUMP_REQUEST, *wanted)
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, _NETLINK_SOCK_DIAG) as kernel:
        kernel.send(request)
        while True:
            data = kernel.recv(1 << 16)
            while data:
                length, kind = struct.unpack_from("=IH", data)
                if kind != _SOCK_DIAG_BY_FAMILY:
                    return  # the end, or an error
                yield data[:length]
                data = data[length:]


def bytes_moved() -> dict[int, int]:
    """/proc/PID/io does not count recv(2) and send(2). Empty if the kernel lacks tcp_diag."""
    found = {}
    for family in socket.AF_INET, socket.AF_INET6:
        with suppress(OSError, struct.error):
            for message in _diagnoses(family):
                at = _ATTRIBUTES_AT
                while at < len(message):
                    length, kind = struct.unpack_from("=HH", message, at)
                    if kind == _INET_DIAG_INFO:
                        counts = struct.unpack_from("=QQ", message, at + 4 + _BYTE_COUNTS_AT)
                        found[struct.unpack_from("=I", message, _INODE_AT)[0]] = sum(counts)
                    at += max(length + 3 & ~3, 4)
    return found
