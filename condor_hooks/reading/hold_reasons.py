"""Reads the words with which HTCondor, its plugins and sites hold, remove and vacate jobs.

This is the one module that has patterns over those texts, and over our own where an event log or
an earlier release's ad has nothing else. The patterns for others' texts ignore letter case.
"""

from __future__ import annotations

import re
from enum import Enum
from functools import lru_cache
from typing import NamedTuple

from condor_hooks.reading.holdkinds import LIMITS, POLICIES, HoldKind
from condor_hooks.verdict.advice import ADVICE
from condor_hooks.verdict.hints import Fault
from condor_hooks.verdict.words import NextStep


class Problem(str, Enum):
    """What went wrong in a transfer or at a start."""

    MISSING = "missing-file"
    NO_FOLDER = "missing-folder"
    LINKED_FOLDER = "linked-folder"
    EXISTS = "already-exists"
    FORBIDDEN = "permission"
    REFUSED = "credential"
    NO_ROOM = "no-room"
    SCRATCH_FULL = "scratch-full"
    PASSING = "server"
    UNKNOWN_HOST = "unknown-host"
    BAD_IMAGE = "container-image"
    UNREACHABLE_IMAGE = "unreachable-image"
    NO_INTERPRETER = "missing-interpreter"
    NO_PROGRAM = "missing-program"
    BAD_FORMAT = "exec-format"
    BROKEN_NODE = "broken-node"


class Reading(NamedTuple):
    kind: HoldKind
    problem: Problem | None = None
    # This is the file or the URL that the problem concerns.
    file: str = ""
    # These are in MB for memory, in KB for disk and in seconds for run time.
    limit: int | None = None
    used: int | None = None

    @property
    def fault(self) -> Fault | None:
        if self.problem:
            return _FAULTS.get(self.problem, Fault.JOB)
        return Fault.JOB if self.kind in LIMITS else None


_FAULTS = {
    Problem.PASSING: Fault.SERVER,
    Problem.BROKEN_NODE: Fault.NODE,
    Problem.SCRATCH_FULL: None,
    Problem.UNKNOWN_HOST: None,
    Problem.UNREACHABLE_IMAGE: None,
}

# A failed step quotes names and arguments, in which any word can occur. So these rows go before
# the limits. The first that fits wins. Old versions gave codes 12 and 13 to either direction.
_STEPS = (
    (HoldKind.TRANSFER_SIZE, r"MaxTransfer(?:In|Out)putMB|max total (?:down|up)load bytes"),
    (HoldKind.INPUT, r"transfer input files? fail"),
    (HoldKind.OUTPUT, r"transfer (?:output|checkpoint) files? fail"),
    (
        HoldKind.INPUT,
        r"(?:SHADOW (?:at \S+ )?failed to send|STARTER (?:at \S+ )?failed to receive)",
    ),
    (HoldKind.OUTPUT, r"STARTER (?:at \S+ )?failed to send|SHADOW (?:at \S+ )?failed to receive"),
    (HoldKind.START, r"failed to execute"),
    (HoldKind.PATH, r"initialize user log|initial working dir|failed to open .{0,400} as standard"),
    (
        HoldKind.CONTAINER,
        r"error running docker|(?:cannot|unable to|failed to) (?:pull|find) image|cannot start cont"
        r"|unable to launch container|(?:singularity|apptainer) (?:test|runtime) failed"
        r"|error response from daemon|pull access denied",
    ),
    (HoldKind.NODE, r"node (?:is|was|ran) (?:out|short) of memory|the node, or a cgroup above"),
)
# These decide only where the code has not.
_VAGUE_STEPS = (
    (HoldKind.OUTPUT, r"(?:FILETRANSFER|pelican|stash).{0,400}\bupload"),
    (HoldKind.INPUT, r"FILETRANSFER|pelican client|failed to transfer files"),
    (HoldKind.REQUESTED, r"via condor_(?:hold|rm)|\(by user |submitted on hold|spooling input"),
    (HoldKind.REQUESTED, r"DAG (?:abort|removed)|by DAGMan|OtherJobRemoveRequirements"),
    (HoldKind.SITE_POLICY, r"SYSTEM_PERIODIC_|system macro"),
    (HoldKind.JOB_POLICY, r"job attribute|periodic_?(?:hold|remove)|on_?exit_?hold"),
)

_AGE = r"(?:time\(\)|CurrentTime|ServerTime) ?- ?"
_IN_A_RUN = r"JobStatus ?=\??= ?2"
_NOT_IN_A_RUN = r"JobStatus ?=\??= ?[15]"
# A policy's words and its expression are read alike. All rows are tried, and one alone must fit.
_POLICY_SUBJECTS = (
    (
        HoldKind.MEMORY,
        r"(?<!gpu)(?<!gpus)(?<!gpu )(?<!gpus_)memory|\b(?:v?mem|ram|rss|oom)\b|ResidentSetSize"
        r"|ImageSize",
    ),
    (HoldKind.DISK, r"disk(?! quota)|scratch (?:space|usage|\w+ size)"),
    (
        HoldKind.CPUS,
        r"\bCpusUsage|request_cpus|cpu (?:usage|consumption)"
        r"|(?:more|many|(?:used|using) [\d.]+) (?:cpus?|cores)\b(?! time)",
    ),
    (
        HoldKind.RUN_TIME,
        r"wall[ _-]?(?:time|clock)|\bwall\b|run(?:ning)?[ _-]?time|\bcput\b|cpu time|lifetime"
        r"|(?:job|execute|execution)[ _]?(?:duration|time)|(?<!idle )(?<!held )(?<!hold )time limit"
        r"|\d[ -]?(?:hours?|hrs?|days?) (?:limit|max)"
        r"|(?:complete|finish) (?:with)?in \d|(?:ran|run|running) (?:for )?(?:too long|longer|more"
        rf" than|over)|{_AGE}Job(?:Current)?Start|{_IN_A_RUN}.{{0,200}}{_AGE}EnteredCurrentStatus",
    ),
    (
        HoldKind.RESTARTS,
        r"NumJobStarts|NumShadow|JobRunCount|NumHolds|Starts/limit|\brestart(?:s|ed)\b|second start"
        r"|too many (?:\w+ )?(?:starts|attempts|times|retries)|run count|(?:job|shadow) starts",
    ),
    (
        HoldKind.WAITING,
        r"(?:idle|held|hold|queue) (?:time|for|too long|longer|more than)|being held"
        rf"|{_AGE}QDate|{_NOT_IN_A_RUN}.{{0,200}}{_AGE}EnteredCurrentStatus",
    ),
    (
        HoldKind.CREDENTIAL,
        r"(?:proxy|token|credential|ticket)s?.{0,40}(?:expir|not avail|missing|invalid|not found)"
        r"|(?:expired|missing|invalid|no valid|expiration time of) (?:\w+ )?"
        r"(?:proxy|token|credential)",
    ),
)
_TOO_LITTLE = (
    r"under.?(?:use|utili)|(?:less|lower) than|too (?:low|little)|inefficien|wast(?:e|ing)"
)

_TRANSFERS = (HoldKind.INPUT, HoldKind.OUTPUT)
_STARTS = (HoldKind.START, HoldKind.CONTAINER)
_NOT_THERE = r"errno[ =]2\b|no such file"
_FULL = r"no space left|errno[ =]28\b"
_STATUS = r"(?<![\w.-])(?:{})\b(?![.-]\d| ?bytes)"
# The first row that fits wins. A client tries several servers, and one that says "no such file"
# knows more than one that timed out.
_PROBLEMS = (
    (Problem.EXISTS, (HoldKind.OUTPUT,), r"already exists|file exists"),
    (Problem.NO_ROOM, (HoldKind.OUTPUT, HoldKind.PATH), rf"{_FULL}|quota|insufficient storage"),
    (Problem.SCRATCH_FULL, (HoldKind.INPUT,), rf"{_FULL}|quota exceeded"),
    (
        Problem.BROKEN_NODE,
        (*_STARTS, HoldKind.INPUT),
        r"transport endpoint|stale (?:nfs )?file handle|read-only file system",
    ),
    (
        Problem.BROKEN_NODE,
        _STARTS,
        rf"{_FULL}|input/output error|cannot allocate memory|to the docker daemon|loop device"
        r"|namespaces?\b|cgroup|nvidia-container|device driver|resource temporarily unavail"
        r"|unable to find user|unknown userid",
    ),
    (Problem.BROKEN_NODE, (HoldKind.NODE,), r""),
    (Problem.NO_FOLDER, (HoldKind.OUTPUT,), rf"writ\w+ to file.{{0,40}}(?:{_NOT_THERE})"),
    (Problem.MISSING, (HoldKind.PATH,), rf"as standard input.{{0,40}}(?:{_NOT_THERE})"),
    (Problem.NO_FOLDER, (HoldKind.PATH,), rf"{_NOT_THERE}|initialize user log"),
    (Problem.UNREACHABLE_IMAGE, _STARTS, r"(?:unable to|cannot) access the \w+ image"),
    (Problem.NO_INTERPRETER, _STARTS, r"interpreter"),
    (Problem.BAD_FORMAT, _STARTS, r"exec format error|errno=8\b"),
    (
        Problem.BAD_IMAGE,
        (HoldKind.CONTAINER,),
        r"manifest (?:unknown|for)|access denied|does not exist|invalid reference|open image"
        r"|image format|no such image|no matching manifest|invalid image",
    ),
    (Problem.NO_PROGRAM, (HoldKind.START,), _NOT_THERE),
    (Problem.NO_PROGRAM, _STARTS, r"\bexec\b.{0,200}(?:no such file|executable file not found)"),
    (Problem.FORBIDDEN, (*_TRANSFERS, HoldKind.PATH), r"errno[ =]13\b"),
    (Problem.FORBIDDEN, (HoldKind.START, HoldKind.PATH), r"permission denied"),
    (Problem.FORBIDDEN, (HoldKind.CONTAINER,), r"\bexec\b.{0,200}permission denied"),
    (Problem.LINKED_FOLDER, _TRANSFERS, r"symlinks to directories"),
    (
        Problem.REFUSED,
        _TRANSFERS,
        _STATUS.format("40[13]|3010") + r"|forbidden|unauthori[sz]ed|auth(?:\w+tion)? (?:fail|err)"
        r"|permission denied|proxy (?:\w+ ){0,2}expired|expired proxy",
    ),
    (
        Problem.MISSING,
        _TRANSFERS,
        _STATUS.format("404|3011") + rf"|{_NOT_THERE}|(?:file|object) ?not ?found|does not exist",
    ),
    # A mistyped URL gives these words too, so they are no evidence against a server.
    (Problem.UNKNOWN_HOST, (*_TRANSFERS, HoldKind.CONTAINER), r"no such host|resolve host"),
    (
        Problem.PASSING,
        (*_TRANSFERS, HoldKind.CONTAINER),
        _STATUS.format("429|50[0234]") + r"|time[d ]*out|deadline exceeded|operation expired"
        r"|connection (?:reset|refused|closed|error)|(?:could ?n.t|failed to|unable to) connect"
        r"|too slow|slow ?transfer|stalled|stopped ?transfer|(?:no|of) progress|no bytes"
        r"|unexpected EOF"
        r"|not match expected size|verify size|checksum mismatch|broken pipe|unreachable|no route"
        r"|name resolution|too ?many ?requests|rate limit|unavailable"
        r"|bad gateway|internal server error|redirect limit|\bcontact\.|partial file|empty reply"
        r"|socket error|x509: certificate|SSL connect error",
    ),
    (Problem.REFUSED, _TRANSFERS, r"(?:token|credential)s?\b"),
)

# Any word can be part of a path, a URL, a host's name or a job's arguments.
_NAMES = re.compile(
    r"with arguments .*(?=: \(errno)|\(with environment: [^)]*\)|(?<=\(by user )[^)]*"
    r"|(?<![^\s'\"(<=|])(?:[\w+]+://|\.{0,2}/|[\w.-]+@)[^\s'\"|]*"
)
_FILES = re.compile(
    r"(?:reading from(?: file)?|writ\w+ to file|stat file) '?(.+?)'?: \(errno"
    r"|URL file = ([^\s)]+)"
    r"|user log to (\S+)|working directory (\S+?):? |open '(.+?)' as standard"
    r"|failed to execute '(.+?)'|(?:stat|open) (\S+?): no such file"
    r"|local (?:file|object) \W?(\S*\w)\W? does not exist",
    re.I,
)
_INTERPRETER = r"invalid interpreter \((.*?)\)|its interpreter (\S+)"
_URL = re.compile(r"(?<![\w+])[\w+]+://[^\s'\"|)]*[^\s'\"|):,.;]")
_SCRATCH = re.compile(r"^.*/dir_\d+/(?:scratch/)?")
_SLOT = re.compile(r"\bslot[\w.-]*@[\w.@-]*\w")
_UNSAID = ("", "reason unspecified", "unspecified", "(unknown)", "undefined")

_NUMBER = r"(?<![\d.])(\d{1,12}(?:\.\d+)?(?:e\+\d\d?)?)"
_SIZE = rf"\(?{_NUMBER} ?([kmgt])(?:i?b|[a-z]{{3}}bytes)?\b"
_LIMIT_SIZE = rf"(?:(?:limit|request\w*|allocated disk|allowed)(?: of| is|:)?|>) {_SIZE}"
_USED_SIZE = rf"(?:(?:usage|used)(?: of| was|:)? |(?=\d+ \w+ resident)){_SIZE}"
_KB = {"k": 1, "m": 1 << 10, "g": 1 << 20, "t": 1 << 30}
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400}
_SPAN = rf"{_NUMBER}[ -]?(s(?=ec)|m(?=in)|h(?=ours?|rs?\b|\b)|d(?=ay))"
_CLOCK = r"duration of +(?:(\d{1,5})\+)?(?:(\d{1,2}):)?(\d{1,2}):(\d\d)\b"
# Fermilab writes "Memory/limit 2100/2000", in the units of the job's attributes.
_USED_AND_LIMIT = rf"/limit {_NUMBER}/{_NUMBER}"

_SENTENCE_END = re.compile(r"(?<=\.) +(?=[A-Z])")
# The first row that fits a sentence wins.
_OUR_ADVICE = (
    (NextStep.AWAIT_RETRY, r"It runs again by itself, with (\d{1,15}) MB"),
    (NextStep.LESS_MEMORY, r"It stays held, since no slot in the pool has (\d{1,15}) MB"),
    (NextStep.MORE_MEMORY, r"(?:Raise RequestMemory to|Release it with|Ask for) (\d{1,15})\b"),
    (NextStep.MORE_MEMORY, r"It stays held|Raise RequestMemory|Ask for more memory"),
    (NextStep.MORE_DISK, r".*: raise request_disk"),
    (NextStep.TELL_ADMINISTRATOR, r".*: tell the node's administrator"),
    *((step, re.escape(row.text[:-1])) for step, row in ADVICE.items() if row.text),
    # Saved ads and logs have these from earlier releases.
    (NextStep.RAISE_LIMIT, r"Raise that limit"),
    (NextStep.FIND_WAIT, r"Find out why what it waits for"),
    (NextStep.ASK_ADMINISTRATOR, r"Ask the node's administrator about it"),
    (NextStep.END_CHILDREN, r"Make the job wait for them"),
    (NextStep.REPAIR_EXECUTABLE, r"Check the executable"),
)
_PEER = re.compile(r"(?:a reply from|room to send to) ([\d.]{7,15}:\d+|\[[\da-f:]+\]:\d+)")
_LOST = re.compile(r"(?:^|; )([^;]+?) \((SIG\w+|signal \d+)")


def _search(pattern: str, text: str) -> re.Match[str] | None:
    return re.search(pattern, text, re.I)


def _first(rows: tuple[tuple[HoldKind, str], ...], text: str) -> HoldKind | None:
    return next((kind for kind, pattern in rows if _search(pattern, text)), None)


def _subject_of_a_policy(text: str) -> HoldKind | None:
    """HTCondor quotes a whole expression, and does not say which alternative was true."""
    if _search(_TOO_LITTLE, text):
        return None
    first, *others = (
        [kind for kind, pattern in _POLICY_SUBJECTS if _search(pattern, alternative)]
        for alternative in text.split("||")
    )
    return first[0] if len(first) == 1 and all(other == first for other in others) else None


def _kind(words: str, by_code: HoldKind) -> HoldKind:
    if step := _first(_STEPS, words):
        return step
    if by_code not in (*POLICIES, *LIMITS, HoldKind.REQUESTED, HoldKind.OTHER):
        return by_code
    origin = (_first(_VAGUE_STEPS, words) if by_code == HoldKind.OTHER else None) or by_code
    subject = None if origin in _TRANSFERS else _subject_of_a_policy(words)
    # Sites' scripts enforce limits with condor_hold and condor_rm, but people write anything there.
    return subject if subject and (origin != HoldKind.REQUESTED or subject in LIMITS) else origin


def _figures(kind: HoldKind, words: str) -> tuple[int | None, int | None]:
    if both := _search(_USED_AND_LIMIT, words):
        return round(float(both[2])), round(float(both[1]))
    if kind == HoldKind.RUN_TIME:
        if clock := _search(_CLOCK, words):
            return sum(int(n or 0) * _SECONDS[u] for n, u in zip(clock.groups(), "dhms")), None
        spans = re.findall(_SPAN, words, re.I)
        return min((round(float(n) * _SECONDS[u.lower()]) for n, u in spans), default=None), None
    unit = _KB["m" if kind == HoldKind.MEMORY else "k"]
    limit, used = (
        size and round(float(size[1]) * _KB[size[2].lower()] / unit)
        for size in (_search(_LIMIT_SIZE, words), _search(_USED_SIZE, words))
    )
    return limit, used


def _file(reason: str) -> str:
    """Gives a file in the scratch folder by the name that the job knows it by."""
    if named := _FILES.search(reason):
        return _SCRATCH.sub("", named[named.lastindex or 0])
    url = _URL.search(reason)
    return url[0] if url else ""


@lru_cache(maxsize=1024)
def _read(words: str, by_code: HoldKind) -> Reading:
    kind = _kind(words, by_code)
    if kind in LIMITS:
        return Reading(kind, None, "", *_figures(kind, words))
    fitting = (p for p, kinds, pattern in _PROBLEMS if kind in kinds and _search(pattern, words))
    return Reading(kind, next(fitting, None))


def gist(reason: str) -> str:
    """What stays the same in a reason from job to job."""
    return re.sub(r"\d+", "", _NAMES.sub("", reason))


def read(reason: str, by_code: HoldKind) -> Reading:
    """Where the words and the code disagree, the words win."""
    reading = _read(_NAMES.sub("", reason), by_code)
    return reading._replace(file=_file(reason)) if reading.problem else reading


def requester_in(reason: str) -> str:
    """The schedd adds the user's name to the reason of each condor_hold and condor_rm."""
    named = re.search(r"\(by user ([^@)]+)[^)]*\)\s*$", reason)
    return named[1] if named else ""


def is_unsaid(reason: str) -> bool:
    return reason.strip().lower() in _UNSAID


def interpreter_in(reason: str) -> str:
    named = re.search(_INTERPRETER, reason)
    return named[named.lastindex or 0] if named else ""


def duration_limit_in(reason: str) -> str:
    """Gives "job" or "execute" for HTCondor's own limits, and "" for a site's."""
    named = re.search(r"allowed (job|execute) duration", reason)
    return named[1] if named else ""


def slot_in(reason: str) -> str:
    slot = _SLOT.search(reason)
    return slot[0] if slot else ""


@lru_cache(maxsize=1024)
def our_reason(reason: str) -> tuple[str, NextStep | None, int | None]:
    """Parts ChirpExitReason into its account, its next step and the size that the step names."""
    account, step, mb = [], None, None
    for sentence in _SENTENCE_END.split(reason.replace("exited by itself", "exited")):
        found = ((one, re.match(pattern, sentence)) for one, pattern in _OUR_ADVICE)
        advised, match = next(((one, match) for one, match in found if match), (None, None))
        if match is None or sentence.startswith("That is"):
            account.append(sentence)
        if match:
            step, mb = advised, int(match[1]) if match.groups() else None
    return " ".join(account) or reason, step, mb


def why_it_stays_held(reason: str) -> list[str]:
    return [told for told in _SENTENCE_END.split(reason) if told.startswith("It stays held")]


def without_idleness(account: str) -> str:
    return re.sub(r" ?It has been idle since .*?\)\.(?= [A-Z]|$)", "", account)


def only_sleeps(idle_on: str) -> bool:
    """Tells whether ChirpIdleOn shows a job that waits for nothing but its own timers."""
    waits = {wait.rpartition(": ")[2] for wait in idle_on.split("; ")}
    return "a timer" in waits and waits <= {"a timer", "its child"}


def is_a_failed_materialization(reason: str) -> bool:
    """The schedd pauses a factory for an item that it cannot use just as it does for a hold."""
    return "failed to create ClassAd" in reason


def without_slot(reason: str) -> str:
    return re.sub(r"^Error from \S+: ", "", reason)


def peers_in(idle_on: str) -> set[str]:
    return set(_PEER.findall(idle_on))


def lost_in(lost: str) -> list[tuple[str, str]]:
    """Gives the name and the signal of each process in ChirpLost."""
    return _LOST.findall(lost)


def names_windows_line_ends(reason: str) -> bool:
    return "Windows line end" in reason
