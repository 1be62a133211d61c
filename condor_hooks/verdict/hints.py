"""The usual last words of a failing program. A hint explains, and never changes a class."""

from __future__ import annotations

import re
from collections.abc import Sequence
from enum import Enum
from typing import NamedTuple

from condor_hooks.verdict.words import StrEnum

SEARCHED_CHARACTERS = 32 << 10
LONGEST_LINE = 400


class Fault(StrEnum):
    """Whose fault a failure was. After a node's or a server's, the same job may well succeed."""

    JOB = "job"
    NODE = "node"
    SERVER = "server"


class Role(Enum):
    CAUSE = "counts wherever it stands"
    SYMPTOM = "can follow from a cause above it, and a program can outlive it"
    OBITUARY = "is a shell's line about a crash"


class Hint(NamedTuple):
    """In the meaning and the advice, {} stands for the name that the pattern captures."""

    kind: str
    pattern: str
    meaning: str
    advice: str
    fault: Fault | None = Fault.JOB
    role: Role = Role.CAUSE


ILLEGAL_INSTRUCTION_ADVICE = (
    "Build it without -march=native, or ask for newer nodes, as with "
    '`requirements = Microarch >= "x86_64-v3"`.'
)
_TELL_THE_ADMINISTRATOR = "The job needs no change, but tell the node's administrator."
# Without the lookbehind, a search would take quadratic time in a long word.
_NAME = r"(?<![^\s:])([^\s:]+)"

# Of the rows that fit one line, the first wins.
HINTS = (
    Hint(
        "crlf",
        r"\\r['\u2019]: (?:command not found|No such file)|\^M: bad interpreter",
        "A script has Windows (CRLF) line ends.",
        "Convert the script with dos2unix.",
    ),
    Hint(
        "conda",
        r"conda init' before|not been properly configured to use 'conda|conda: (?:command )?not f"
        r"|mamba (?:shell )?init' (?:to|before)|activate: No such file",
        "conda is not set up in the job's shell, which reads no .bashrc.",
        "In its script, source conda's etc/profile.d/conda.sh before `conda activate`.",
    ),
    Hint(
        "conda-environment",
        r"Could not find conda environment|Environment(?:Name|Location)NotFound"
        r"|No module named 'encodings'",
        "Its conda or Python environment is not on the node.",
        "Send the environment with the job, as conda-pack makes it, or use a container.",
    ),
    Hint(
        "broken-mount",
        r"Transport endpoint is not connected|Stale (?:NFS )?file handle|Input/output error"
        r"|/cvmfs\S{0,200} (?:is not (?:present|mounted|available)|Too many levels of symbolic)",
        "A file system on the node failed.",
        _TELL_THE_ADMINISTRATOR,
        Fault.NODE,
    ),
    Hint(
        "container-runtime",
        r"no loop devices|failed to find loop device|[Ff]ailed to create (?:\w+ )?namespace"
        r"|user namespaces? (?:\w+ ){0,3}(?:disabled|not)|No setuid installation found"
        r"|max_user_namespaces|squashfuse\w* (?:exited|failed)|fuse: device not found"
        r"|Cannot connect to the Docker daemon|[Ff]ailed to set (?:loop flags|mount propagation)"
        r"|unknown userid|Couldn't determine user account|mount source \S{1,200} doesn't exist",
        "The node could not start a container.",
        _TELL_THE_ADMINISTRATOR,
        Fault.NODE,
    ),
    Hint(
        "container-image",
        r"could not open image|image format not recognized|manifest unknown|pull access denied"
        r"|Failed to open image|image's architecture",
        "The container's image is missing or unusable.",
        "Correct the image's name, or build it again for the nodes.",
    ),
    Hint(
        "gpu-memory",
        r"(?:CUDA|HIP) (?:error: )?out of memory|CUDA_ERROR_OUT_OF_MEMORY|cudaErrorMemoryAllocation"
        r"|CU(?:BLAS|DNN)_STATUS_ALLOC_FAILED|OOM when allocating tensor"
        r"|RESOURCE_EXHAUSTED: Out of memory|cupy\.cuda\.memory\.OutOfMemoryError",
        "The GPU ran out of memory. More request_memory does not help.",
        "Use smaller batches, or ask for a larger GPU with gpus_minimum_memory.",
    ),
    Hint(
        "gpu-capability",
        r"no kernel image is available|CUDA capability sm_\d+ is not compatible"
        r"|CUDA_ERROR_NO_BINARY_FOR_GPU|cudaErrorNoKernelImage|invalid device function"
        r"|Unsupported gpu architecture",
        "The program was not built for this GPU's compute capability.",
        "Build it for that GPU, or set gpus_minimum_capability and gpus_maximum_capability.",
    ),
    Hint(
        "gpu-driver",
        r"CUDA driver version is insufficient|NVIDIA driver on your system is too old"
        r"|provided PTX was compiled with an unsupported toolchain",
        "The node's GPU driver is older than the program's CUDA.",
        "Ask for a newer driver with gpus_minimum_runtime, or build it with an older CUDA.",
    ),
    Hint(
        "gpu-broken",
        r"uncorrectable (?:ECC|NVLink) error|Driver/library version mismatch|fallen off the bus"
        r"|devices?(?:\(s\))? (?:is/)?are busy or unavailable|CUDA unknown error"
        r"|Unable to determine the device handle",
        "The node's GPU or its driver failed.",
        _TELL_THE_ADMINISTRATOR,
        Fault.NODE,
    ),
    Hint(
        "gpu-missing",
        r"no CUDA-capable device|No CUDA GPUs are available|Found no NVIDIA driver"
        r"|CUDA_ERROR_NO_DEVICE",
        "The program found no GPU.",
        "Set request_gpus, and leave CUDA_VISIBLE_DEVICES alone; if it had a GPU, tell the node's "
        "administrator.",
        None,
        Role.SYMPTOM,
    ),
    Hint(
        "credential",
        r"Auth failed|\[3010\]|[Pp]roxy (?:\w+ ){0,2}(?:expired|not found)|find a valid proxy"
        r"|[Tt]oken (?:\w+ ){0,2}(?:expired|not found)|ExpiredToken|40[13] (?:Unauthor|Forbidden)"
        r"|HTTP Error 40[13]|40[13] Client Error|[Cc]redentials? (?:\w+ ){0,2}expired"
        r"|No Kerberos credentials|Ticket expired|Key has expired"
        r"|failed to (?:find|get) (?:a )?token|find valid credentials",
        "A server refused it, for a token or a proxy that is missing, expired or not entitled.",
        "Renew the token or proxy, and send it with the job (use_oauth_services, x509userproxy).",
    ),
    Hint(
        "old-library",
        r"version [`'](\S{1,80})' not found",
        "The program needs {}, and the node's libraries are older.",
        "Build it on the nodes' operating system, or run it in a container.",
    ),
    Hint(
        "exec-format",
        r"[Ee]xec format error|cannot execute binary file",
        "A program was built for another kind of machine, or a script lacks its #! line.",
        "Build it for the nodes' architecture, or give the script a #! line.",
    ),
    Hint(
        "threads",
        r"can't start new thread|unable to create (?:new )?native thread|pthread_create.{0,80}fail"
        r"|Thread creation failed|fork: (?:retry: )?Resource temporarily|OMP: Error #34"
        r"|what\(\):\s+Resource temporarily unavailable|failed to create new OS thread",
        "A thread or process could not be created, at a limit on their number or on address space.",
        "Have it start no more threads than request_cpus (OMP_NUM_THREADS), and look for a "
        "`ulimit` in its script.",
    ),
    Hint(
        "jvm-heap",
        r"OutOfMemoryError: (?:Java heap space|GC overhead)",
        "The JVM's heap is full. More request_memory alone does not help where -Xmx is set.",
        "Raise -Xmx, and keep request_memory about a quarter above it.",
    ),
    Hint(
        "shared-memory",
        r"insufficient shared memory|out of shared memory|unable to write to file </torch_",
        "It ran out of shared memory (/dev/shm).",
        "Use fewer data-loading workers, or raise request_memory.",
    ),
    Hint(
        "allocation-refused",
        r"std::bad_alloc|\b(?:_Array)?MemoryError\b|Cannot allocate memory|cannot allocate vector"
        r"|^Out of memory|can't allocate memory",
        "An allocation of memory was refused. That is not a kill at the job's memory limit.",
        "Look for a `ulimit -v` in its script and for an absurd size in the program; "
        "if there is neither, raise request_memory.",
    ),
    Hint(
        "quota",
        r"[Dd]isk quota exceeded",
        "A disk quota is used up.",
        "Delete files where it writes, or ask for a larger quota.",
    ),
    Hint(
        "disk-full",
        r"[Nn]o space left on device",
        "A disk was full.",
        "Raise request_disk if it writes to its scratch folder, or else make room on that disk.",
        None,
    ),
    Hint(
        "open-files",
        r"Too many open files",
        "The program reached its limit on open files.",
        "Have it close its files, or raise `ulimit -n` in its script.",
    ),
    Hint(
        "missing-library",
        rf"{_NAME}: cannot open shared object file",
        "The shared library {} was not found on the node.",
        "Send {} with the job and set LD_LIBRARY_PATH, or use a container that has it.",
        role=Role.SYMPTOM,
    ),
    Hint(
        "missing-module",
        r"No module named '?([\w.]+)|Can't locate (\S+) in @INC"
        r"|there is no package called .([\w.]+)"
        r"|(?:NoClassDefFoundError|ClassNotFoundException): (\S+)",
        "The module {} is not installed where the job ran.",
        "Send an environment that has {} with the job, or use a container.",
        role=Role.SYMPTOM,
    ),
    Hint(
        "missing-command",
        rf"{_NAME}: command not found|: \d+: ([^\s:]+): not found"
        r"|env: ['\u2018]?([\w.+-]+).?: No such file|([\w.+-]{1,40})\W{0,2}: executable file not f",
        "The command {} is not on the job's PATH.",
        "Send {} with the job, or set PATH in its script.",
        role=Role.SYMPTOM,
    ),
    Hint(
        "server",
        r"Operation expired|Socket timeout|Redirect limit has been reached|\[FATAL\] Connection err"
        r"|Connection (?:timed out|reset by peer)|Temporary failure in name resolution"
        r"|(?:HTTP Error|HTTP|ERROR|returned error:) (?:429|50[0234])\b|50[0234] Server Error"
        r"|Service (?:Temporarily )?Unavailable|Bad Gateway|Gateway Time-?out|Too Many Requests"
        r"|toomanyrequests|Read timed out|TLS handshake timeout|CondaHTTPError: HTTP 000",
        "A server did not answer, or was overloaded.",
        "That usually passes, so the job needs no change.",
        Fault.SERVER,
        Role.SYMPTOM,
    ),
    Hint(
        "assertion",
        r"Assertion .{0,200} failed",
        "One of the program's own checks failed.",
        "Look at that check, and at the job's input.",
        role=Role.SYMPTOM,
    ),
    Hint(
        "permission",
        r"Permission denied|Read-only file system",
        "The job was not allowed to use a file.",
        "Check that file's mode and owner.",
        role=Role.SYMPTOM,
    ),
    Hint(
        "missing-file",
        r"No such file or directory|\[3011\]|404 Not Found|HTTP Error 404",
        "A file that it needs was not there.",
        "Correct that file's name, or send it with transfer_input_files.",
        role=Role.SYMPTOM,
    ),
    Hint(
        "illegal-instruction",
        r"Illegal instruction|\*\*\* Break \*\*\* illegal instruction",
        "A program used an instruction that the node's CPU lacks, or reached a trap.",
        ILLEGAL_INSTRUCTION_ADVICE,
        None,
        Role.OBITUARY,
    ),
    Hint(
        "segfault",
        r"Segmentation fault|segmentation violation",
        "A program made an invalid memory access.",
        "Run that program on the same input under a debugger, and repair it.",
        role=Role.OBITUARY,
    ),
)

_WITHOUT_DIGITS = str.maketrans("", "", "0123456789")
_WARNING = r"(?i:\bwarn(?:ing)?\b)|Warning:|(?:^|: )[WI]\d{0,4} "
_EXCEPTION = (
    r"(?:^|\]: |^Exception in thread \S+ |instance of ')((?:\w+(?:\.|::)){0,8}"
    r"\w{0,60}(?:Error|Exception|Interrupt|_error|out_of_range|invalid_argument))(?::|'|$)"
)
# These say only that another program failed, whose own words stand above them.
_PASSED_ON = ("CalledProcessError", "ChildFailedError", "WorkflowError", "RuleException", "Error")


def exception_in(line: str) -> str:
    """Gives the type of the exception that the line reports, or ""."""
    found = re.search(_EXCEPTION, line[:LONGEST_LINE])
    return found[1] if found and found[1].rpartition(".")[2] not in _PASSED_ON else ""


def _tail(lines: Sequence[str]) -> list[str]:
    """The latest line comes first. Most of a long text is one line with other numbers in it, and
    only the latest of those is kept."""
    tail: dict[str, str] = {}
    room = SEARCHED_CHARACTERS
    for line in reversed(lines):
        line = line[:LONGEST_LINE]
        tail.setdefault(line.translate(_WITHOUT_DIGITS), line)
        room -= len(line) + 1
        if room <= 0:
            break
    return list(tail.values())


def _fitting(line: str, hints: Sequence[Hint]) -> Hint | None:
    for hint in hints:
        if match := re.search(hint.pattern, line):
            name = next(filter(None, match.groups()), "")
            return hint._replace(meaning=hint.meaning.format(name), advice=hint.advice.format(name))
    return None


def find_hint(lines: Sequence[str]) -> tuple[str, Hint] | None:
    """Gives the latest line that names a cause, or else the latest symptom, with its row."""
    lines = _tail(lines)
    text = "\n".join(lines)
    present = [hint for hint in HINTS if re.search(hint.pattern, text, re.M)]
    symptom = None
    is_outlived = False
    for age, line in enumerate(lines if present else ()):
        hint = _fitting(line, present)
        if hint is None:
            is_outlived = is_outlived or bool(exception_in(line))
        elif re.search(_WARNING, line) and (age or hint.role is not Role.CAUSE):
            continue
        elif hint.role is Role.CAUSE:
            return line, hint
        elif symptom is None and not is_outlived:
            symptom = line, hint
        elif symptom and symptom[1].role is Role.OBITUARY and age == 1:
            symptom = line, hint  # A crash's own message says more than the shell's line about it.
    return symptom
