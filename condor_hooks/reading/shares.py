"""Plain history files, cut into shares that can be read at the same time."""

from __future__ import annotations

import io
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO, Any, NamedTuple

from condor_hooks.reading.formats import Reader
from condor_hooks.reading.jobad import JobAd, printable
from condor_hooks.reading.limits import LARGEST_PART

# Reading this much takes longer than starting a process and merging its counts.
SMALLEST_SHARE = 16 << 20

_HEAD = 1 << 16
_BANNER = b"*** "


class Stretch(NamedTuple):
    """The ads of a file that begin between two offsets."""

    path: Path
    start: int
    end: int
    skip_damaged: bool
    # These are the GlobalJobIds of jobs that were also in the queue.
    left_out: frozenset[str] = frozenset()


def is_a_plain_history(path: Path) -> bool:
    """Its ads end in banners, and none depends on another, as those of an epoch history do."""
    if not path.is_file():
        return False
    with open(path, "rb") as file:
        head = file.read(_HEAD)
    is_of_epochs = b"RunInstanceId" in head or b"EpochWriteDate" in head
    return b"\n*** Offset = " in head and b"\0" not in head and not is_of_epochs


def cut(files: Sequence[Stretch], size: int) -> list[list[Stretch]]:
    """Gives shares of that many bytes, in the order of the files."""
    shares: list[list[Stretch]] = []
    room = 0
    for file in files:
        start = file.start
        while start < file.end:
            if not room:
                shares.append([])
                room = size
            end = min(file.end, start + room)
            shares[-1].append(file._replace(start=start, end=end))
            room, start = room - (end - start), end
    return shares


def _start_of_an_ad(file: IO[bytes], offset: int) -> int:
    """Gives the first one after the line that has this offset."""
    file.seek(offset)
    if offset:
        file.readline(LARGEST_PART)
        while (line := file.readline(LARGEST_PART)) and not line.startswith(_BANNER):
            pass
    return file.tell()


class _Window(io.RawIOBase):
    def __init__(self, file: io.BufferedReader, size: int) -> None:
        self._file = file
        self._left = size

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        count = self._file.readinto(memoryview(buffer)[: self._left])
        self._left -= count
        return count


def ads_in(stretch: Stretch, reader: Reader) -> Iterator[JobAd]:
    with open(stretch.path, "rb") as file:
        end, start = _start_of_an_ad(file, stretch.end), _start_of_an_ad(file, stretch.start)
        name = printable(str(stretch.path)) + f" (from byte {start:,})" * bool(start)
        window: Any = _Window(file, end - start)
        for ad in reader.read(window, name):
            if not stretch.left_out or ad.global_id not in stretch.left_out:
                yield ad
