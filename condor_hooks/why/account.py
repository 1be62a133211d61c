"""What happened to one job, in paragraphs."""

from __future__ import annotations

import signal
import time

from condor_hooks.display.wording import counted, duration, local_time
from condor_hooks.protocol import attributes
from condor_hooks.reading import hold_reasons
from condor_hooks.reading.runs import ENDED_BY_ITSELF, Standing
from condor_hooks.verdict.words import ExitClass
from condor_hooks.why import record, savedwork
from condor_hooks.why.explanation import CLASS_HEADLINES, FAILURES, Explanation

_WITHOUT_A_VERDICT = {
    Standing.LOST: [
        "A supervisor began this run, and its verdict never arrived. That happens when the "
        "node goes down or out of reach, when the supervisor is killed together with the job, "
        "or when a hold or an eviction drops the last update.",
        "Known: what it reported before that, and what HTCondor recorded. "
        "Not known: what ended the job, and its memory use after the last report.",
    ],
    Standing.STOPPED: [
        "HTCondor records that it ended this run itself. The supervisor gave no verdict, as "
        "after a hard kill, or a checkpoint that the job was meant to go on from."
    ],
    Standing.DROPPED: [
        "This is HTCondor's own record, unverified: the hold came before the run's verdict had "
        "reached the queue."
    ],
    Standing.NEVER_RAN: ["It has not started on any node, so there is nothing to judge."],
}


def account_of(about: Explanation) -> list[str]:
    """Tells what happened, and what cannot be known."""
    told = []
    if about.is_led_by_its_hold:
        is_failure = about.is_judged and about.exit_class in FAILURES
        cause = CLASS_HEADLINES[about.exit_class] if is_failure and about.exit_class else ""
        told += record.about_the_hold(about.job, about.ending, cause)
    if about.is_judged:
        told = [*_judged(about), *told]
    elif about.runs.standing == Standing.RUNNING:
        told += _running(about)
    else:
        told += _without_a_verdict(about)
    if about.died_at_its_memory_limit:
        told.insert(0, record.about_the_memory_limit(about.use.memory_mb))
    if about.lost_a_process_at_its_memory_limit:
        told.insert(1, "So the kernel probably killed one of its processes, and the rest failed.")
    if about.eviction_limit_s and about.needs_attention:
        runs = counted(len(about.evictions), "run")
        longest = duration(max(eviction.after_s for eviction in about.evictions))
        told.insert(0, f"HTCondor has evicted {runs} of it, and none lasted beyond {longest}.")
    if about.matches_no_slot:
        told.insert(0, record.about_the_slots(about.job, about.too_large))
    if about.earlier_jobs:
        last = about.earlier_jobs[-1]
        in_place = f"in place of {last.job.id}, which {last.headline}"
        told.append(f"`condor-hooks retry` queued it {in_place}.")
    if starts := about.runs.needless_starts:
        endings = [label for _, label in about.earlier_runs]
        told.insert(0, record.about_the_restarts(starts, endings, about.epochs))
    if about.is_held_falsely:
        told.append(
            "HTCondor held it for memory, but the supervisor guarded its limit and did not "
            "see it reached: the shortage was the node's or a parent cgroup's."
        )
    if about.ran_until_stopped:
        told += savedwork.account(about.job, about.runs)
    if about.job.is_epoch:
        told.append("An epoch history ends with the run, so the job may have moved on since.")
    if about.runs.has_stale_verdict:
        stale = about.job.text(attributes.CLASS) or ExitClass.UNKNOWN
        told.append(f"The verdict in its ad ({stale}) is from an earlier run, not this one.")
    return told


def _reason(about: Explanation) -> str:
    if about.has_crlf_script:
        return record.CRLF
    # The reason's own advice is left out, since later events can outdate its figure.
    stays = hold_reasons.why_it_stays_held(about.job.text(attributes.REASON))
    reason = " ".join([about.advice.account, *stays * (about.job.is_held)]).strip()
    return reason or "The verdict gives no reason."


def _judged(about: Explanation) -> list[str]:
    job = about.job
    told = [_reason(about)]
    if about.exit_class in ENDED_BY_ITSELF and not about.cause:
        told += record.about_the_exit(about.ending)
        if about.ending.signal_behind_a_shell == signal.SIGKILL and about.oom_kills == 0:
            told[-1] += " It was not for memory."
    # The reason of a kill or a crash has this warning already.
    is_warned = about.exit_class in (ExitClass.EXTERNAL_KILL, ExitClass.CRASHED) and about.lost
    if about.exit_code == 0 and (about.lost or about.exit_class in FAILURES) and not is_warned:
        lost = f" after it lost {about.lost}" if about.lost else ""
        told.append(f"Its exit code was 0{lost}, but its output may be incomplete.")
    if job.is_running:
        told.append("HTCondor has yet to end this run.")
    return told


def _running(about: Explanation) -> list[str]:
    job = about.job
    told = [record.about_a_condition(condition) for condition in about.conditions.values()]
    if since := about.gpus_idle_since:
        began = local_time(since)
        told.append(f"Its GPUs have done nothing since {began}, while it has kept a core busy.")
    if about.oom_kills:
        killed = counted(about.oom_kills, "process")
        told.append(f"The kernel has killed {killed} of it for memory, and the job goes on.")
    if about.lost:
        in_vain = ", and may be waiting for that in vain" if about.conditions else ""
        told.append(f"It has lost {about.lost}{in_vain}.")
    is_on_our_node = job.flag("MachineAttrCondorHooksGuardsEveryJob0") or (
        job.slot and job.slot.flag("CondorHooksSupervise")
    )
    if about.runs.is_supervised:
        told.append("It is supervised, and gets its verdict when it ends.")
    elif is_on_our_node:
        told.append(
            "Its node runs condor-hooks. The supervisor's figures reach the queue with the "
            "shadow's updates, which by default come every 15 minutes."
        )
    elif not job.slot:
        told.append(
            "The queue does not show whether it is supervised. A supervisor's first figures "
            "can take 20 minutes to get there."
        )
    if about.runs.is_current and (sampled := job.time(attributes.SAMPLED_AT)):
        age = duration(max(0, int(time.time()) - sampled))
        told.append(f"The supervisor's figures are {age} old.")
    age = "from its startd, and by default under 5" if job.slot else "by default up to 20"
    return [*told, f"HTCondor's own figures are {age} minutes old."]


def _without_a_verdict(about: Explanation) -> list[str]:
    standing = about.runs.standing
    if about.job.is_listed:
        return [record.LISTED]
    if about.never_executed:
        return ["Its program never started."]
    if about.removal and standing == Standing.LOST:
        return []
    if standing not in (Standing.UNSUPERVISED, Standing.DROPPED):
        return _WITHOUT_A_VERDICT[standing]
    told = record.about_the_exit(about.ending)
    if about.hold and about.hold.is_for_an_oom:
        told.append(record.MEMORY_HOLD_CAN_BE_FALSE)
    return [*told, *_WITHOUT_A_VERDICT.get(standing, [record.caveat(about.job, about.ending)])]
