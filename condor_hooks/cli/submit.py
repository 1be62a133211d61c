"""`condor-hooks submit`."""

from __future__ import annotations

import os
import re
import shutil
import signal
from pathlib import Path

import click

from condor_hooks.condor.ads import harmless
from condor_hooks.errors import UserError
from condor_hooks.install import carried
from condor_hooks.kernel.files import explain

_QUEUE_OPTION = re.compile(r"--?(q|qu|que|queu|queue|it|ite|iter|itera|iterat|iterate|table)")
_APPEND_OPTION = re.compile(r"--?(a|ap|app|appe|appen|append)")


def with_lines(words: list[str], lines: str) -> list[str]:
    """Ours come after the user's own -append, but -queue takes the words that follow it."""
    at = next((n for n, word in enumerate(words) if _QUEUE_OPTION.fullmatch(word)), len(words))
    appended = [n + 2 for n, word in enumerate(words) if _APPEND_OPTION.fullmatch(word)]
    end = min(max([at, *appended]), len(words))
    # With -queue and any -append, condor_submit no longer reads its input unless it is told to.
    has_source = any(word == "-" or "=" in word or os.path.exists(word) for word in words)
    from_input = ["-"] * (at < len(words) and not has_source)
    return [*from_input, *words[:end], "-append", lines, *words[end:]]


def _lines() -> str:
    try:
        return carried.lines(Path.cwd())
    except (OSError, RuntimeError, UserError) as error:
        why = harmless(explain(error) if isinstance(error, OSError) else str(error))
        click.echo(f"condor-hooks submits this job without a supervisor: {why}", err=True)
        return ""


class _PassesAllOn(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """click would take condor_submit's -batch-name for a row of letters, with -h among them."""
        return super().parse_args(ctx, args if args in (["--help"], ["--lines"]) else ["--", *args])


@click.command("submit", cls=_PassesAllOn)
@click.option("--lines", "only_lines", is_flag=True, help="Print the lines for a submit file.")
@click.argument("words", metavar="[CONDOR_SUBMIT'S ARGUMENTS]", nargs=-1, type=click.UNPROCESSED)
def command(only_lines: bool, words: tuple[str, ...]) -> None:
    """Run condor_submit, for jobs that carry their supervisor.

    The pool needs nothing of ours. In a submit file, this line before `queue` does the same:

    \b
      include command : condor-hooks submit --lines

    \b
    Examples:
      condor-hooks submit job.sub
      condor-hooks submit job.sub retry_memory_up_to=8GB
    """
    if only_lines:
        return click.echo(_lines())
    if not shutil.which("condor_submit"):
        raise UserError("condor_submit is not on the PATH")
    lines = _lines()
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    os.execvp(
        "condor_submit", ["condor_submit", *(with_lines([*words], lines) if lines else words)]
    )
