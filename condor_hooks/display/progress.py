"""The progress bar for long reads. It shows only in a terminal, on standard error."""

from __future__ import annotations

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

JOBS_PER_UPDATE = 500


def progress_bar() -> Progress:
    """Its task needs a field named `jobs`."""
    console = Console(stderr=True)
    return Progress(
        TextColumn("Reading {task.fields[jobs]:,} jobs"),
        BarColumn(),
        TaskProgressColumn(),
        TimeRemainingColumn(),
        console=console,
        transient=True,
        refresh_per_second=4,
        disable=not console.is_terminal,
    )
