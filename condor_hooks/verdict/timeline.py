"""ChirpMemoryTimeline: "SECONDS:MB,MB,...", the peak within each span of SECONDS since the start.

When the points run out the span doubles, so a run of any length fits one chirp value.
"""

from __future__ import annotations

MAX_POINTS = 64


def parse(timeline: str) -> tuple[int, list[int]]:
    """The span and the points; (0, []) for anything that is not a timeline."""
    span, _, points = timeline.partition(":")
    words = [span, *points.split(",")]
    if not all(word.isascii() and word.isdecimal() and len(word) < 16 for word in words):
        return 0, []
    return int(span), [int(word) for word in words[1:]]


class Timeline:
    def __init__(self, earlier: str = "") -> None:
        """`earlier` is the same run's timeline from before a self-checkpoint."""
        span, self._points = parse(earlier)
        self._span = max(span, 1)
        self._offset = self._span * len(self._points)

    def add(self, elapsed_s: float, megabytes: int) -> None:
        at = self._offset + int(elapsed_s)
        while at // self._span >= MAX_POINTS:
            self._points = [max(self._points[n : n + 2]) for n in range(0, len(self._points), 2)]
            self._span *= 2
        index = at // self._span
        while len(self._points) < index:
            self._points.append(self._points[-1] if self._points else 0)
        self._points[index:] = [max([megabytes, *self._points[index:]])]

    @property
    def peak(self) -> int | None:
        return max(self._points, default=None)

    def __str__(self) -> str:
        return f"{self._span}:{','.join(map(str, self._points))}" if self._points else ""
