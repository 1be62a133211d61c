"""The usual last words of a failing program. A hint explains, and never changes a class."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Hint:
    """In the meaning and the advice, {} stands for the name that the pattern captures."""

    kind: str
    pattern: str
    meaning: str
    advice: str
    # A shell prints such a line after the program's own last words, which usually say more.
    is_from_a_shell: bool = False


_MORE_MEMORY = (
    "Look for a `ulimit -v` in its script and for an absurd size in the program; "
    "if there is neither, raise request_memory."
)
ILLEGAL_INSTRUCTION_ADVICE = (
    "Build it without -march=native, or ask for newer nodes, as with "
    '`requirements = Microarch >= "x86_64-v3"`.'
)

# Of the rows that fit one line, the first wins.
HINTS = (
    Hint(
        "crlf",
        r"\\r['\u2019]: (?:command not found|No such file)|\^M: bad interpreter",
        "A script has Windows (CRLF) line ends.",
        "Convert the script with dos2unix.",
    ),
    Hint(
        "missing-library",
        r"([^\s:]+): cannot open shared object file",
        "The shared library {} was not found on the node.",
        "Send {} with the job and set LD_LIBRARY_PATH, or use a container that has it.",
    ),
    Hint(
        "old-library",
        r"version [`'](\S+)' not found",
        "The program needs {}, and the node's libraries are older.",
        "Build it on the nodes' operating system, or run it in a container.",
    ),
    Hint(
        "missing-module",
        r"No module named '?([\w.]+)|Can't locate (\S+) in @INC"
        r"|there is no package called .([\w.]+)"
        r"|(?:NoClassDefFoundError|ClassNotFoundException): (\S+)",
        "The module {} is not installed where the job ran.",
        "Send an environment that has {} with the job, or use a container.",
    ),
    Hint(
        "missing-command",
        r"([^\s:]+): command not found|: \d+: ([^\s:]+): not found",
        "The command {} is not on the job's PATH.",
        "Send {} with the job, or set PATH in its script.",
    ),
    Hint(
        "gpu-memory",
        r"CUDA (?:error: )?out of memory|CUDA_ERROR_OUT_OF_MEMORY|cudaErrorMemoryAllocation",
        "The GPU ran out of memory. More request_memory does not help.",
        "Use smaller batches, or ask for a larger GPU with gpus_minimum_memory.",
    ),
    Hint(
        "threads",
        r"can't start new thread|unable to create (?:new )?native thread|pthread_create.*fail"
        r"|Thread creation failed|fork: (?:retry: )?Resource temporarily"
        r"|what\(\):\s+Resource temporarily unavailable",
        "A thread or process could not be created, at a limit on their number or on address space.",
        "Have it start no more threads than request_cpus, and look for a `ulimit` in its script.",
    ),
    Hint(
        "jvm-heap",
        r"OutOfMemoryError: (?:Java heap space|GC overhead)",
        "The JVM's heap is full. More request_memory alone does not help where -Xmx is set.",
        "Raise -Xmx, and keep request_memory about a quarter above it.",
    ),
    Hint(
        "allocation-refused",
        r"std::bad_alloc|\b(?:_Array)?MemoryError\b|Cannot allocate memory|cannot allocate vector"
        r"|^Out of memory",
        "An allocation of memory was refused. That is not a kill at the job's memory limit.",
        _MORE_MEMORY,
    ),
    Hint(
        "quota",
        r"Disk quota exceeded",
        "A disk quota is used up.",
        "Delete files where it writes, or ask for a larger quota.",
    ),
    Hint(
        "disk-full",
        r"No space left on device",
        "A disk was full.",
        "Raise request_disk if it writes to its scratch folder, or else make room on that disk.",
    ),
    Hint(
        "open-files",
        r"Too many open files",
        "The program reached its limit on open files.",
        "Have it close its files, or raise `ulimit -n` in its script.",
    ),
    Hint(
        "assertion",
        r"Assertion .* failed",
        "One of the program's own checks failed.",
        "Look at that check, and at the job's input.",
    ),
    Hint(
        "permission",
        r"Permission denied",
        "The job was not allowed to use a file.",
        "Check that file's mode and owner.",
    ),
    Hint(
        "illegal-instruction",
        r"Illegal instruction",
        "A program used an instruction that the node's CPU lacks, or reached a trap.",
        ILLEGAL_INSTRUCTION_ADVICE,
        is_from_a_shell=True,
    ),
    Hint(
        "segfault",
        r"Segmentation fault",
        "A program made an invalid memory access.",
        "Run that program on the same input under a debugger, and repair it.",
        is_from_a_shell=True,
    ),
)


def _fitting(line: str, is_from_a_shell: bool) -> Hint | None:
    for hint in HINTS:
        if hint.is_from_a_shell == is_from_a_shell and (match := re.search(hint.pattern, line)):
            name = next(filter(None, match.groups()), "")
            return replace(hint, meaning=hint.meaning.format(name), advice=hint.advice.format(name))
    return None


def find_hint(lines: Sequence[str]) -> tuple[str, Hint] | None:
    """Gives the last line that is in the table, with its row."""
    # Only a crash's own message may outrank the shell's line about that crash.
    for candidates, is_from_a_shell in ((lines[-2:], False), (lines[-2:], True)):
        for line in reversed(candidates):
            if hint := _fitting(line, is_from_a_shell):
                return line, hint
    for line in reversed(lines[:-2]):
        if hint := _fitting(line, False) or _fitting(line, True):
            return line, hint
    return None
