"""HTCondor's configuration as one daemon sees it, from `condor_config_val -verbose`."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from itertools import takewhile
from pathlib import Path

_ASSIGNMENT = re.compile(r"([\w.]+) (?:=(.*)|@=(\w+))")
_SOURCE = " # at: "
_FILE = "#\t"


@dataclass(frozen=True)
class Knob:
    name: str
    value: str = ""
    source: str = ""  # "FILE, line N", or "<Default>"

    @property
    def file(self) -> str:
        return self.source.partition(", line ")[0]

    @property
    def where(self) -> str:
        return self.source if self.source.startswith("/") else "HTCondor's defaults"

    @property
    def words(self) -> list[str]:
        """The items of a list, in upper case."""
        return re.findall(r"[^,\s]+", self.value.upper())

    @property
    def is_true(self) -> bool:
        return self.value.lower() in ("true", "t", "1")

    @property
    def is_false(self) -> bool:
        return self.value.lower() in ("false", "f", "0")

    @property
    def number(self) -> int | None:
        return int(self.value) if re.fullmatch(r"[0-9]{1,18}", self.value) else None


class Config:
    def __init__(self, listing: str, subsystem: str) -> None:
        self._prefix = f"{subsystem}."
        self._knobs: dict[str, Knob] = {}
        self._files: list[str] = []
        last = ""
        lines = iter(listing.split("\n"))
        for line in lines:
            if match := _ASSIGNMENT.fullmatch(line):
                name, value, tag = match.groups()
                if tag:
                    value = " ".join(map(str.strip, takewhile(f"@{tag}".__ne__, lines)))
                last = name.upper()
                self._knobs[last] = Knob(name, value.strip())
            elif line.startswith(_SOURCE) and last:
                self._knobs[last] = replace(self._knobs[last], source=line.removeprefix(_SOURCE))
                last = ""  # A knob that is not defined has such a line too, and none before it.
            elif line.startswith(_FILE):
                self._files.append(line.removeprefix(_FILE))

    def __getitem__(self, name: str) -> Knob:
        """The knob that is in force: the one with this daemon's prefix wins, even if empty."""
        key = name.upper()
        return self._knobs.get(self._prefix + key) or self._knobs.get(key) or Knob(name)

    def matching(self, pattern: str) -> list[Knob]:
        """The knobs in force that have a value, and a name that fits without its prefix."""
        names = sorted({name.removeprefix(self._prefix) for name in self._knobs})
        found = (self[name] for name in names if re.fullmatch(pattern, name, re.IGNORECASE))
        return [knob for knob in found if knob.value]

    def places_that_mention(self, pattern: re.Pattern[str]) -> list[str]:
        """A knob that several files add to names only the last of them as its source."""
        places = []
        for file in dict.fromkeys([*self._files, *(knob.file for knob in self._knobs.values())]):
            try:
                lines = (
                    Path(file).read_text(errors="replace").split("\n") if file[:1] == "/" else []
                )
            except OSError:
                continue  # a program's output, as in `include command`
            places += [
                f"{file}, line {number}"
                for number, line in enumerate(lines, 1)
                if pattern.search(line) and not line.lstrip().startswith("#")
            ]
        return places
