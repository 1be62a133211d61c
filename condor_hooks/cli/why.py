"""`condor-hooks why`."""

from __future__ import annotations

import json
from pathlib import Path

import click

from condor_hooks.reporting.jobid import parse_job_id


@click.command("why")
@click.argument("job")
@click.option("-name", "--name", metavar="SCHEDD", help="Ask this schedd, not the local one.")
@click.option("-pool", "--pool", metavar="HOST[:PORT]", help="The collector that knows the schedd.")
@click.option(
    "-file",
    "--file",
    "files",
    multiple=True,
    type=click.Path(exists=True, dir_okay=False, allow_dash=True, path_type=Path),
    help="Look in a saved history file; can be repeated.",
)
@click.option("--skip-damaged", is_flag=True, help="Use the whole ads of a cut-off file.")
@click.option("-json", "--json", "as_json", is_flag=True, help="Print the answer as JSON.")
def command(
    job: str,
    name: str | None,
    pool: str | None,
    files: tuple[Path, ...],
    skip_damaged: bool,
    as_json: bool,
) -> None:
    """Tell what happened to a job, and how to fix it.

    JOB is a job or a whole cluster, in the queue or in the history.

    \b
    Examples:
      condor-hooks why 1234.0
      condor-hooks why 1234
      condor-hooks why 1234.0 -name submit2.example.org -pool cm.example.org
      condor-hooks why 1234.0 --file history.20260131T000000 --json
    """
    wanted = parse_job_id(job)
    # Not at the top: `condor-hooks --help` loads this module, also without the report extra.
    from condor_hooks.reporting import explanation, groups, sources, whyview

    source = sources.open_source(
        files, name or (None if files else wanted.schedd), pool, skip_damaged
    )
    jobs = source.find(wanted, explanation.ATTRIBUTES)
    alike = groups.group_alike(map(explanation.Explanation, jobs), source.tool_arguments)
    if as_json:
        click.echo(json.dumps(whyview.as_json(alike, source.tool_arguments), indent=2))
    else:
        whyview.show(alike)
