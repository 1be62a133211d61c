"""Small kernel files, read and written whole, and the little that we need of `os.path`."""

from __future__ import annotations

import posix as os
import sys

_CHUNK = 65536
_KIND, _FOLDER, _FILE = 0o170000, 0o040000, 0o100000  # inode(7)


def encode(name: str) -> bytes:
    return name.encode(sys.getfilesystemencoding(), "surrogateescape")


def decode(name: bytes) -> str:
    return name.decode(sys.getfilesystemencoding(), "surrogateescape")


def basename(path: str) -> str:
    return path.rpartition("/")[2]


def dirname(path: str) -> str:
    head, slash, _ = path.rpartition("/")
    return head.rstrip("/") or head + slash


def _kind(path: str) -> int:
    try:
        return os.stat(path).st_mode & _KIND
    except (OSError, ValueError):
        return 0


def is_folder(path: str) -> bool:
    return _kind(path) == _FOLDER


def is_file(path: str) -> bool:
    return _kind(path) == _FILE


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
