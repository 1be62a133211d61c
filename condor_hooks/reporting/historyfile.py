"""Streaming job ads out of a schedd's history file, or of `condor_history -long`.

classad2.parseAds would not do: it reads the whole file into memory, and parses all of an ad's
hundred and more attributes. Here one regular expression picks out the wanted lines.
"""

from __future__ import annotations

import gzip
import io
import re
import zlib
from collections.abc import Iterable, Iterator
from typing import IO, Any

from condor_hooks.errors import UserError
from condor_hooks.reporting.jobad import JobAd

_CHUNK = 1 << 20
_LONGEST_LINE = 8 * _CHUNK
_GZIP_MAGIC = b"\x1f"


class Damaged(UserError):
    """Part of the file is missing. Every ad before it has been yielded."""


def _wanted_lines(attributes: Iterable[str]) -> re.Pattern[str]:
    """Matches a wanted attribute, or the end of an ad: a *** banner or an empty line."""
    by_initial: dict[str, list[str]] = {}
    for name in attributes:
        by_initial.setdefault(name[0].lower(), []).append(name[1:])
    # Grouped, so that most lines fail after a few comparisons.
    names = "|".join(f"{initial}(?:{'|'.join(rests)})" for initial, rests in by_initial.items())
    return re.compile(rf"\n[ \t]*(?:({names})[ \t]*=(.*)|(\*\*\*.*)|(?=\n))", re.I | re.A)


class HistoryReader:
    def __init__(self, attributes: Iterable[str], skip_damaged: bool = False) -> None:
        self._pattern = _wanted_lines({"ClusterId", "ProcId", *attributes})
        self._skip_damaged = skip_damaged
        self.skipped = 0

    def read(self, stream: IO[bytes], name: str) -> Iterator[JobAd]:
        """Closes the stream."""
        try:
            with io.BufferedReader(stream, _CHUNK) as data, _as_text(data) as text:  # type: ignore[type-var]
                yield from self._ads(text, name)
        except (EOFError, zlib.error, gzip.BadGzipFile):
            self._damaged(f"{name} is a cut-off or corrupt gzip file")

    def _damaged(self, problem: str) -> None:
        if not self._skip_damaged:
            raise Damaged(f"{problem}; copy it again, or add --skip-damaged to use the rest")
        self.skipped += 1

    def _ads(self, text: IO[str], name: str) -> Iterator[JobAd]:
        found: dict[str, str] = {}
        count = 0
        has_banners = has_words = False
        chunk = ""
        for chunk in _whole_lines(text, name):
            has_words = has_words or not chunk.isspace()
            for attribute, expression, banner in self._pattern.findall("\n" + chunk):
                if attribute:
                    found[attribute.lower()] = expression.strip()
                    continue
                if banner:
                    has_banners = True
                    if "runinstanceid" in banner.lower():
                        raise UserError(f"{name} is an epoch history; give the job history instead")
                if "clusterid" in found and "procid" in found:
                    count += 1
                    yield JobAd(found)
                elif found:
                    self._damaged(f"{name}: ad {count + 1} has no ClusterId or no ProcId")
                found = {}

        last_line = chunk.rstrip().rpartition("\n")[2]
        if has_banners:
            is_cut = bool(found) or last_line.lstrip()[:3] not in ("", "***")
        else:
            # -long sorts an ad, so one that got as far as ProcId has its whole verdict.
            is_whole = "clusterid" in found and "procid" in found and chunk.endswith("\n")
            if is_whole:
                yield JobAd(found)
                return
            is_cut = bool(found) or (count > 0 and not chunk.endswith("\n"))
        if is_cut:
            self._damaged(f"{name} is cut off in the middle of ad {count + 1}")
        elif has_words and not count and not self.skipped:
            raise _not_a_history(name)


def _not_a_history(name: str) -> UserError:
    return UserError(
        f"{name} holds no job ads: give a schedd's history file, "
        "or the output of condor_history -long, in UTF-8"
    )


def _as_text(buffered: Any) -> IO[str]:
    unpacked = gzip.GzipFile(fileobj=buffered) if buffered.peek(1)[:1] == _GZIP_MAGIC else buffered
    return io.TextIOWrapper(unpacked, encoding="utf-8-sig", errors="replace")


def _whole_lines(text: IO[str], name: str) -> Iterator[str]:
    while chunk := text.read(_CHUNK):
        rest = text.readline(_LONGEST_LINE)
        if len(rest) == _LONGEST_LINE:
            raise _not_a_history(name)
        yield chunk + rest
