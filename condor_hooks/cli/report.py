"""`condor-hooks report`."""

from __future__ import annotations

import json
import os
import sys
import time
from pathlib import Path

import click

from condor_hooks.errors import UserError
from condor_hooks.reporting.since import parse_since

_HISTORY_FILE = click.Path(exists=True, dir_okay=False, allow_dash=True, path_type=Path)


def _check_page(page: Path) -> None:
    """Before a long read, not after it."""
    if not os.access(page if page.exists() else page.parent, os.W_OK):
        raise UserError(f"cannot write {page}: its folder is missing, or it is not yours")
    if page.is_file() and page.stat().st_size and page.suffix.lower() not in (".html", ".htm"):
        # As in `report --html history*`, which would cost the first history file.
        raise UserError(f"--html would overwrite {page}; give it a name such as report.html")


@click.command("report")
@click.argument("files", metavar="[FILE]...", nargs=-1, type=_HISTORY_FILE)
@click.option("-name", "--name", metavar="SCHEDD", help="Read this schedd, not the local one.")
@click.option("-pool", "--pool", metavar="HOST[:PORT]", help="The collector that knows the schedd.")
@click.option("--since", metavar="WHEN", help="Only what ended after this: 24h, 7d, 2026-01-31.")
@click.option(
    "--top", type=click.IntRange(min=1), default=10, metavar="N", help="Rows in a table (10)."
)
@click.option("--skip-damaged", is_flag=True, help="Use the whole ads of a cut-off file.")
@click.option("-json", "--json", "as_json", is_flag=True, help="Print the report as JSON.")
@click.option(
    "--html",
    "page",
    metavar="PAGE",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Write a self-contained page with charts.",
)
def command(
    files: tuple[Path, ...],
    name: str | None,
    pool: str | None,
    since: str | None,
    top: int,
    skip_damaged: bool,
    as_json: bool,
    page: Path | None,
) -> None:
    """Count verdicts by class, node, user and killer, and point out patterns.

    It reads a schedd's queue and history. A FILE is a saved history file or the output of
    condor_history -long, plain or gzipped; - is standard input.

    \b
    Examples:
      condor-hooks report --since 7d
      condor-hooks report -name submit2.example.org --html report.html
      condor-hooks report archive/history.*.gz --json
      condor_history alice -long | condor-hooks report -
    """
    earliest = None if since is None else parse_since(since, time.time())
    # Not at the top: `condor-hooks --help` loads this module, also without the report extra.
    from condor_hooks.reporting import reportview, sources, summary, tally

    if page:
        from condor_hooks.reporting.page import render

        _check_page(page)
    source = sources.open_source(files, name, pool, skip_damaged)
    counts = tally.Tally(earliest)
    for job in source.all_jobs(tally.ATTRIBUTES):
        counts.add(job)
    result = summary.Summary(counts, source.title, source.notes, top)
    if page:
        page.write_text(render(result), encoding="utf-8")
        click.echo(f"Wrote {click.format_filename(page)}", err=as_json)
    if as_json:
        json.dump(result.as_json(), sys.stdout, indent=2)
        click.echo()
    elif not page:
        reportview.show(result)
