"""The kernel's release, as `uname -r` gives it."""

import re


def is_before(release: str, major: int, minor: int) -> bool:
    return [int(number) for number in re.findall(r"\d+", release)[:2]] < [major, minor]
