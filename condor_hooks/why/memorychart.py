"""A run's memory against its limit, in a few lines of text."""

from __future__ import annotations

from condor_hooks.display.wording import duration
from condor_hooks.why.explanation import Memory

_ROWS = 5
_WIDEST = 64
_NARROWEST = 16
_TOO_SMALL_TO_CHART_MB = 1
# These are the eighths of a cell, then the limit's line, the axis and its corner.
_UNICODE = " ▁▂▃▄▅▆▇█╌─│└"
_ASCII = " ....####--|+"


def _columns(points: tuple[int, ...], width: int) -> list[int]:
    """Each is the highest of the points that it covers, so that no spike is lost."""
    count = len(points)
    width = min(width, count * 8) if count * 8 >= _NARROWEST else _NARROWEST
    if width > count:
        width -= width % count
    starts = [n * count // width for n in range(width + 1)]
    return [max(points[start : max(end, start + 1)]) for start, end in zip(starts, starts[1:])]


def draw(memory: Memory, width: int, ascii_only: bool = False) -> list[str]:
    """Gives no lines unless the timeline has a shape."""
    points = memory.points_mb
    if len(points) < 2 or max(points) <= _TOO_SMALL_TO_CHART_MB:
        return []
    # Sampling misses the last climb before an OOM kill; the published peak has it.
    if memory.peak_mb and memory.peak_mb > max(points):
        points = (*points[:-1], memory.peak_mb)
    *eighths, dash, floor, wall, corner = list(_ASCII if ascii_only else _UNICODE)
    top = max(memory.limit_mb or 0, *points, 1)
    label = f"{top} MB"
    margin = len(label)
    columns = _columns(points, max(_NARROWEST, min(_WIDEST, width - margin - 9)))
    # Heights are rounded up, so that any use at all shows.
    heights = [-(-size * _ROWS * 8 // top) for size in columns]

    meaning = "limit" if top == memory.limit_mb else "peak"
    lines = [f"{label} {wall}{dash * len(columns)} {meaning}"]
    for row in reversed(range(_ROWS)):
        cells = "".join(eighths[max(0, min(8, height - 8 * row))] for height in heights)
        lines.append(f"{'':{margin}} {wall}{cells}".rstrip())
    lines.append(f"{'0':>{margin}} {corner}{floor * len(columns)}")
    length = duration(memory.span_s * len(points))
    lines.append(f"{'':{margin}}  start{length:>{len(columns) - 5}}")
    return lines
