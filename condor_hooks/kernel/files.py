"""Small kernel files, read and written whole."""

from __future__ import annotations

import os

_CHUNK = 65536


def read_bytes(path: str) -> bytes:
    fd = os.open(path, os.O_RDONLY)
    try:
        chunks = []
        while chunk := os.read(fd, _CHUNK):
            chunks.append(chunk)
        return b"".join(chunks)
    finally:
        os.close(fd)


def read(path: str) -> str:
    return read_bytes(path).decode("utf-8", "replace")


def read_or_empty(path: str) -> str:
    """For files that vanish with their process or cgroup."""
    try:
        return read(path)
    except OSError:
        return ""


def write(path: str, value: object) -> None:
    fd = os.open(path, os.O_WRONLY)
    try:
        os.write(fd, str(value).encode())
    except OSError as error:
        raise OSError(error.errno, error.strerror, path) from None
    finally:
        os.close(fd)


def try_write(path: str, value: object) -> bool:
    try:
        write(path, value)
    except OSError:
        return False
    return True


def read_counters(path: str) -> dict[str, int]:
    """A file of `name number` lines, such as memory.stat."""
    rows = (line.split() for line in read(path).splitlines())
    return {row[0]: int(row[1]) for row in rows if len(row) == 2 and row[1].isdecimal()}


def explain(error: OSError) -> str:
    cause = error.strerror or str(error)
    return f"{error.filename}: {cause}" if error.filename else cause
