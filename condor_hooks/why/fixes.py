"""Words the advice for some jobs, and adds the command that carries it out."""

from __future__ import annotations

import shlex
from collections.abc import Callable, Sequence

from condor_hooks.display.wording import duration
from condor_hooks.reading.holdkinds import HoldKind
from condor_hooks.reading.jobad import JobAd, Status
from condor_hooks.verdict.advice import NEEDS_NO_REPAIR, Advice, Change, Remedy
from condor_hooks.why.advisor import advice_for
from condor_hooks.why.commands import Commands, Fix, workflow_tool
from condor_hooks.why.explanation import Explanation
from condor_hooks.why.stderr import job_file

_SECONDS = {"s": 1, "min": 60}
_VANILLA_SCHEDULER_JAVA_AND_LOCAL = (5, 7, 10, 12, None)  # An event log gives no universe.
# A job of these kinds would not do the same work if it were queued again from its ad.
_OBSTACLES: Sequence[tuple[Callable[[JobAd], bool], str]] = (
    (lambda job: "SUBMIT_Iwd" in job, "Its input was spooled, and goes with the job."),
    (lambda job: job.flag("InteractiveJob"), "It was interactive."),
    (lambda job: "DeferralTime" in job, "It was to start at a set time."),
    (
        lambda job: job.integer("JobUniverse") not in _VANILLA_SCHEDULER_JAVA_AND_LOCAL,
        "A job of its universe cannot be queued again from its ad.",
    ),
)


def asking(change: Change) -> str:
    if change.unit in _SECONDS:
        return f"Allow it {duration(change.value * _SECONDS[change.unit])}"
    amount = f"{change.value:,} KB of disk" if change.unit == "KB" else None
    return f"Ask for {amount or f'{change.value} {change.unit}'}"


def why_its_ad_will_not_do(job: JobAd) -> str:
    """Gives "" if `retry` can queue the job again from its ad, or need not."""
    return next((reason for applies, reason in _OBSTACLES if job.has_left and applies(job)), "")


def is_for_retry(about: Explanation) -> bool:
    """Tells whether `condor-hooks retry` is the way to run this job again.

    A file may be read far from the job's schedd, so a job that it shows held gets HTCondor's own
    commands. A carried job is the exception: a log does not show how to edit its request.
    """
    job = about.job
    if about.was_stopped_on_purpose or workflow_tool(job) or "DAGNodeName" in job:
        return False
    if why_its_ad_will_not_do(job):
        return False
    is_carried = about.hold and about.hold.is_ours and about.hold.by_code == HoldKind.JOB_POLICY
    return job.has_left or (job.is_held and bool(is_carried or not job.origin))


def _way_to_run_again(
    about: Explanation, advice: Advice, commands: Commands
) -> tuple[str, str | None]:
    """Gives a clause that ends the advice, and the command."""
    job, change = about.job, advice.change
    edits = [("condor_qedit", *job.edit_for(change.attribute, change.value))] if change else []
    if is_for_retry(about):
        where = " on another node" if advice.node else ""
        verb = "run it again" if job.has_left else "release it"
        return f"{verb}{where}:", commands.retry(is_repaired=advice.remedy not in NEEDS_NO_REPAIR)
    if job.is_held:
        return "release it:", commands.in_the_queue(*edits, ["condor_release"])
    if change and not job.has_left:
        return "let HTCondor run it again:", commands.in_the_queue(*edits)
    if not job.has_left:
        return "let HTCondor run it again.", None
    setting = f", with `{change.submit_line}`" if change else ""
    if tool := workflow_tool(job):
        setting = setting.replace("with", "with its own setting for", 1)
        return f"have {tool} run it again{setting}.", None
    if node := job.text("DAGNodeName"):
        return f"run its DAG again (node {node}){setting}.", None
    return f"submit it again{setting}, without the jobs that succeeded.", None


def _worded(about: Explanation, advice: Advice, commands: Commands) -> Fix:
    job, text = about.job, advice.text
    if job.is_dagman and about.ending.has_failed:
        words = ["condor-hooks", "why", job.id, *commands.schedd, job.origin]
        return Fix("Ask which node failed:", shlex.join(filter(None, words)))
    is_waiting = advice.remedy is Remedy.NONE and job.status == Status.IDLE
    is_seeking = not (about.runs.started or about.awaits_its_time)
    if about.meets_no_requirements or (is_waiting and is_seeking):
        words = ["condor_q", *commands.schedd, "-better-analyze", job.id]
        return Fix(f"{text} To see which slots it matches:", shlex.join(words))
    if advice.remedy is Remedy.RESTART:
        return Fix(f"{text} To have it start over:", commands.in_the_queue(["condor_vacate_job"]))
    if advice.remedy is Remedy.ON_PURPOSE and job.is_held:
        return Fix("When it is to run, release it:", commands.in_the_queue(["condor_release"]))
    if advice.remedy in (Remedy.NONE, Remedy.INSPECT, Remedy.ON_PURPOSE):
        return Fix(text, shlex.join(["tail", "-n", "40", advice.file]) if advice.file else None)
    clause, command = _way_to_run_again(about, advice, commands)
    asks = is_for_retry(about)
    if about.has_crlf_script and command and (script := job_file(job, job.command_attribute)):
        convert = shlex.join(["sed", "-i", r"s/\r$//", script])
        return Fix(f"Convert the script's line ends, and {clause}", f"{convert} && {command}", asks)
    if advice.change:
        clause = f"{asking(advice.change)} and {clause}"
    elif advice.remedy is Remedy.REPAIR:
        clause = f"Then {clause}"
    return Fix(f"{text} {clause[0].upper()}{clause[1:]}".lstrip(), command, asks)


def fix_for(
    about: Explanation, schedd: Sequence[str] = (), alike: Sequence[Explanation] = ()
) -> Fix:
    """The command is for the jobs that are `alike`, or else for this one."""
    commands = Commands([each.job for each in alike or [about]], schedd)
    return _worded(about, advice_for(about), commands)
