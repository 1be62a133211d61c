"""What differs between HTCondor versions; docs/htcondor-versions.md has the consequences."""

from __future__ import annotations


def parse_version(banner: str) -> tuple[int, ...]:
    """From "$CondorVersion: 24.0.1 2024-10-31 ... $"; empty if there is no version in it."""
    for word in banner.split():
        parts = word.split(".")
        if len(parts) == 3 and all(part.isdecimal() for part in parts):
            return tuple(map(int, parts))
    return ()


def holds_on_any_oom_kill(version: tuple[int, ...]) -> bool:
    """Later starters act on an OOM kill only if the wrapper itself died by SIGKILL."""
    return version < (24, 0, 8) or (24, 1, 0) <= version < (24, 8, 0)


def hooks_are_safe_with_cgroups(version: tuple[int, ...]) -> bool:
    """Earlier starters kill a hook's "family" when it exits, which can be the whole machine."""
    return version >= (24, 8, 1)
