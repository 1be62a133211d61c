"""HTCondor's own record of an ending, in plain words."""

from __future__ import annotations

from condor_hooks.display.wording import duration
from condor_hooks.reading import holds
from condor_hooks.reading.endings import Ending, Outcome
from condor_hooks.reading.holds import Hold, HoldKind
from condor_hooks.reading.jobad import JobAd, Status
from condor_hooks.verdict.signalnames import fault_meaning, signal_name
from condor_hooks.why import holdfacts

CRLF = (
    "Its script seems to have Windows (CRLF) line ends. Linux takes the carriage return for a part "
    "of the interpreter's name, and finds no such file."
)
MEMORY_HOLD_CAN_BE_FALSE = (
    "Such a hold can be false: HTCondor also gives it when the node, or a cgroup above the job, "
    "ran out of memory. The node's kernel log would tell, since its oom-kill line names the cgroup "
    "whose limit was reached; so would condor-hooks on that node."
)

# Each of these follows "was held".
_HOLD_CLAUSES = {
    HoldKind.REQUESTED: "on request",
    HoldKind.JOB_POLICY: "by its own policy",
    HoldKind.SITE_POLICY: "by the submit node's policy",
    HoldKind.NODE_POLICY: "by its node's policy",
    HoldKind.MEMORY: "for memory",
    HoldKind.DISK: "for using more disk than it asked for",
    HoldKind.RUN_TIME: "at its run-time limit",
    HoldKind.START: "because it could not be started",
    HoldKind.INPUT: "because its input could not be transferred",
    HoldKind.OUTPUT: "because its output could not be transferred",
    HoldKind.TRANSFER_SIZE: "because its files are too large to transfer",
    HoldKind.PATH: "because one of its files or folders cannot be used",
    HoldKind.CONTAINER: "because its container could not be started",
    HoldKind.CREDENTIAL: "for a problem with its credential or account",
    HoldKind.NODE_SCRIPT: "because one of the site's scripts failed",
}
_SHELL_CODES = {
    126: "A shell exits with 126 when a command is not executable.",
    127: "Code 127 usually means that a command or a shared library was not found.",
}


def exit_clause(ending: Ending) -> str:
    """The clause follows "Job 12.0"."""
    if ending.signal:
        verb = "crashed with" if fault_meaning(ending.signal) else "was killed by"
        return f"{verb} {signal_name(ending.signal)}"
    return f"failed with exit code {ending.exit_code}"


def hold_headline(job: JobAd, hold: Hold) -> str:
    clause = _HOLD_CLAUSES.get(hold.kind, "")
    if file := holdfacts.missing_file(hold):
        if hold.kind == HoldKind.OUTPUT:
            clause = f"because it never wrote {file}"
        elif hold.kind == HoldKind.INPUT:
            clause = f"because its input {file} is missing"
    elif hold.kind == HoldKind.RUN_TIME and (seconds := holdfacts.time_limit(job, hold)[2]):
        clause += f" of {duration(seconds)}"
    return f"was held {clause}".strip() + ", and then removed" * (job.status == Status.REMOVED)


def headline(job: JobAd, ending: Ending) -> str:
    """Gives "" where HTCondor has recorded no ending."""
    if ending.hold:
        return hold_headline(job, ending.hold)
    if ending.outcome == Outcome.VACATED:
        cause = holds.VACATE_CAUSES.get(ending.vacate.code, "") if ending.vacate else ""
        return f"was vacated {cause}".strip()
    if ending.outcome == Outcome.REMOVED:
        return "was removed"
    if ending.has_failed:
        return exit_clause(ending)
    return "succeeded" if ending.outcome == Outcome.SUCCEEDED else ""


def about_the_exit(ending: Ending) -> list[str]:
    """Tells what an exit code or a signal usually means."""
    if number := ending.signal_behind_a_shell:
        meaning = fault_meaning(number)
        return [
            f"A shell exits with {ending.exit_code} when a program under it died of "
            f"{signal_name(number)}" + (f" ({meaning})." if meaning else ".")
        ]
    if ending.signal:
        name, meaning = signal_name(ending.signal), fault_meaning(ending.signal)
        if meaning:
            return [f"{name} means {meaning}."]
        return [f"{name} can come from a person, a script on the node, or the kernel."]
    return [_SHELL_CODES[ending.exit_code]] if ending.exit_code in _SHELL_CODES else []


def about_the_hold(job: JobAd, ending: Ending, cause: str = "") -> list[str]:
    """`cause` is a clause for the program's own failure, where a verdict knows it."""
    hold = ending.hold
    if not hold:
        return []
    cause = cause or (exit_clause(ending) if ending.has_failed else "")
    if hold.kind == HoldKind.OUTPUT and holdfacts.missing_file(hold):
        if cause:
            return [f"The job {cause} first, and that is the likely reason for the missing file."]
        if ending.exit_code == 0:
            return ["The job exited with code 0, so it may have written the file by another name."]
        return ["How the job exited is not recorded. An earlier failure is the usual reason."]
    if hold.kind == HoldKind.RUN_TIME:
        command = holdfacts.time_limit(job, hold)[0]
        return [f"The limit is the job's {command}. Another run would reach it too."]
    if hold.kind == HoldKind.START and holdfacts.has_crlf_script(job, hold.reason):
        return [CRLF]
    return [f"The job {cause} before the hold."] if cause else []


def caveat(ending: Ending) -> str:
    unverified = "This is HTCondor's own record, unverified: no supervisor reported on this run."
    if ending.signal and not fault_meaning(ending.signal):
        return f"{unverified} Not known: who sent a signal, and whether memory was the cause."
    return unverified
