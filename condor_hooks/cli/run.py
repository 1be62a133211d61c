"""`condor-hooks run`."""

from __future__ import annotations

import os
import sys

import click

import condor_hooks
from condor_hooks.cli.sizes import parse_megabytes
from condor_hooks.supervisor.inheritance import original_environment

_START = (
    "import sys; sys.path.append(sys.argv.pop(1)); "
    "from condor_hooks.supervisor.standalone import main; main()"
)


@click.command("run", context_settings={"allow_interspersed_args": False})
@click.option("--memory", metavar="SIZE", help="The memory limit: 2G, '2 GB' or 2048 (MB).")
@click.option("--json", "as_json", is_flag=True, help="Print the verdict's attributes as JSON.")
@click.argument("words", metavar="-- COMMAND...", nargs=-1, required=True)
def command(memory: str | None, as_json: bool, words: tuple[str, ...]) -> None:
    """Supervise a command without HTCondor; the verdict goes to stderr.

    Ends as the command did, or with 137 after an OOM. Memory is watched only in a cgroup that was
    delegated to this command alone, as in the second example.

    \b
    Examples:
      condor-hooks run -- ./analysis.sh input.dat
      systemd-run --user --scope -p Delegate=yes condor-hooks run --memory 2G -- ./analysis.sh
    """
    try:
        limit = "" if memory is None else str(parse_megabytes(memory))
    except ValueError as error:
        raise click.UsageError(str(error)) from None
    # A fresh interpreter, so that nothing of this one's stays in memory beside the command.
    path = os.path.dirname(os.path.dirname(condor_hooks.__file__))
    arguments = ["-IS", "-c", _START, path, limit, "json" if as_json else "", *words]
    os.execve(sys.executable, [sys.executable, *arguments], original_environment())
