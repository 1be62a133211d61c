"""The `condor-hooks` executable.

Loading click takes longer than a whole supervised run, and it would stay in memory beside the
command. So a well-formed `run` is recognised here, and click gets everything else.
"""

from __future__ import annotations

import sys

from condor_hooks import quickimport


def plain_run(words: list[str]) -> tuple[list[str], int | None, bool] | None:
    """The command, limit and JSON switch as cli/run.py would read them; None if in any doubt."""
    if words[:1] != ["run"]:
        return None
    rest, size, as_json = words[1:], None, False
    while rest and rest[0].startswith("-"):
        option = rest.pop(0)
        if option == "--":
            break
        if option == "--json":
            as_json = True
        elif option == "--memory" and rest:
            size = rest.pop(0)
        elif option.startswith("--memory="):
            size = option.partition("=")[2]
        else:
            return None
    if not rest:
        return None
    if size is None:
        return rest, None, as_json
    from condor_hooks.cli.sizes import parse_megabytes

    try:
        return rest, parse_megabytes(size), as_json
    except ValueError:
        return None


def main() -> int:
    if request := plain_run(sys.argv[1:]):
        quickimport.enable()
        from condor_hooks.supervisor import standalone

        standalone.run(*request)
    from condor_hooks.cli import main as commands

    return commands.main()
