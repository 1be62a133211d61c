"""SELinux: the denials that it has logged, and whether it would deny them now."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from condor_hooks.kernel import files

_TOP = "/sys/fs/selinux"
_PERMISSIVE_DOMAIN = 1  # a flag of the kernel's decision
# Names that hold a space or a quote are logged in hex, so no job can forge a field.
_DENIAL = (
    r'avc:  denied  \{ ([\w ]+) \} for .*?comm="?([^" ]*).* '
    r"scontext=(\S+) tcontext=(\S+) tclass=(\w+) permissive=0"
)


def is_enforcing() -> bool:
    return files.read_or_empty(f"{_TOP}/enforce").strip() == "1"


def type_of(context: str) -> str:
    return "".join(context.split(":")[2:3])


class Denial(NamedTuple):
    program: str
    source: str
    target: str
    kind: str  # SELinux's class of the target
    permission: str

    def still_holds(self) -> bool:
        folder = f"{_TOP}/class/{self.kind}"
        with suppress(OSError):  # The policy no longer has these names, or will not tell us.
            bit = int(files.read(f"{folder}/perms/{self.permission}")) - 1
            question = f"{self.source} {self.target} {int(files.read(f'{folder}/index'))}"
            with open(f"{_TOP}/access", "r+b", buffering=0) as kernel:
                kernel.write(question.encode())
                allowed, *_, flags = os.read(kernel.fileno(), 4096).split()
            return not (int(allowed, 16) >> bit & 1 or int(flags, 16) & _PERMISSIVE_DOMAIN)
        return False


def denials(log: str) -> Iterator[Denial]:
    """Those that were enforced, in the text of the audit log or the kernel's."""
    for permissions, program, source, target, kind in re.findall(_DENIAL, log):
        for permission in permissions.split():
            yield Denial(program, source, target, kind, permission)
