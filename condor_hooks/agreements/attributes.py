"""A verdict as job attributes. None stands for `undefined`, which clears an earlier run's value."""

from __future__ import annotations

import time
from collections.abc import Mapping

from condor_hooks.condor import vacates
from condor_hooks.condor.ads import Ad, Value, unparse
from condor_hooks.condor.chirp import Chirp, ChirpError
from condor_hooks.verdict.decide import Verdict
from condor_hooks.verdict.history import History
from condor_hooks.verdict.reasons import lost_list, name_list

# Policy acts on this attribute and must then find the others in place, so it is always sent last.
RUN = "ChirpExitRun"
RETRY_MEMORY, RETRY_STEPS = "ChirpRetryMemoryMB", "ChirpRetryMemorySteps"
_KEPT_STEPS = 30
_ESSENTIAL = (
    "ChirpExitClass", "ChirpExitCause", "ChirpExitReason", "ChirpExitVerified", "ChirpExitHistory",
    RUN,
)  # fmt: skip


def of_verdict(verdict: Verdict) -> dict[str, Value]:
    f = verdict.findings
    lost_count = f.service.lost_count
    return {
        "ChirpExitClass": verdict.exit_class.value,
        "ChirpExitCause": verdict.cause.value if verdict.cause else None,
        "ChirpExitReason": verdict.reason,
        "ChirpExitVerified": verdict.is_verified,
        "ChirpExitAction": verdict.action.value,
        "ChirpHoldSubCode": verdict.hold_subcode,
        "ChirpExitHistory": verdict.history,
        "ChirpMemoryLimitMB": f.slot.limit_mb,
        "ChirpMemoryPeakMB": verdict.peak_mb,
        "ChirpMemorySuggestedMB": verdict.suggested_mb,
        "ChirpMemoryTimeline": f.memory.timeline or None,
        "ChirpMemoryStallPercent": f.stall_percent,
        "ChirpStalledSince": f.stall.since if f.stall else None,
        "ChirpStalledOn": f.stall.waits_on if f.stall else None,
        "ChirpLostCount": lost_count if lost_count or f.service.saw_every_process else None,
        "ChirpLost": lost_list(f.service.lost, lost_count) or None,
        "ChirpOomKills": f.oom.kills,
        "ChirpOomVictim": f.oom.victim or None,
        "ChirpKillSignal": verdict.kill_signal,
        "ChirpKilledBy": verdict.killed_by or None,
        "ChirpStrayCount": len(f.supervisor.strays),
        "ChirpStrays": name_list(f.supervisor.strays) or None,
        "ChirpUnkillableCount": len(f.supervisor.unkillable),
        "ChirpUnkillable": name_list(f.supervisor.unkillable) or None,
        "ChirpEscapedCount": f.service.escaped,
    }


def for_next_run(verdict: Verdict, job: Ad, avoid_for_s: int) -> dict[str, Value]:
    """No later run clears these, so a raised request outlasts an eviction."""
    values: dict[str, Value] = {}
    if verdict.retry_mb:
        earlier = job.text(RETRY_STEPS).split(",")[-_KEPT_STEPS:]
        step = f"{verdict.findings.slot.memory_mb}>{verdict.retry_mb}"
        values[RETRY_MEMORY] = verdict.retry_mb
        values[RETRY_STEPS] = ",".join(filter(None, [*earlier, step]))
    if verdict.avoided_nodes:
        values["ChirpAvoidNodes"] = ",".join(verdict.avoided_nodes)
        values["ChirpAvoidNodesUntil"] = int(time.time()) + avoid_for_s
    return values


def earlier_counts(job: Ad) -> dict[str, Value]:
    """Each run publishes these for the next one's `earlier_runs`."""
    return {
        "ChirpEarlierStarts": job.integer("NumJobStarts") or None,
        "ChirpEarlierVacates": vacates.deliberate_count(job) or None,
    }


def earlier_runs(job: Ad, machine: Ad) -> History:
    run = job.integer("JobCurrentStartDate") or 0
    history = History.read(job.text("ChirpExitHistory"), machine.text("Machine"), run)
    # A checkpoint that requeues the job, or a hard kill, leaves a run without a verdict. The
    # schedd deletes its VacateReasonCode before the next run, so we compare the schedd's counts.
    starts, earlier_starts = (job.integer(n) or 0 for n in ("NumJobStarts", "ChirpEarlierStarts"))
    was_vacated = vacates.deliberate_count(job) > (job.integer("ChirpEarlierVacates") or 0)
    last_run = job.integer("ChirpSupervisedRun") or 0
    # A run that we sent back is Unknown too, and must stay so, since those in a row are counted.
    if starts == earlier_starts + 1 and was_vacated and job.integer(RUN) != last_run:
        return history.with_vacated(last_run)
    return history


def can_update_now(job: Ad) -> bool:
    return job.flag("WantRemoteUpdates" if "WantRemoteUpdates" in job else "WantIOProxy")


def unknown_to_shadow(chirp: Chirp, values: Mapping[str, Value]) -> dict[str, Value]:
    """Each immediate update is an event in the job's log, and a shadow that leaves writes what it
    knows to the queue without one. It may have done so just before it learnt of the verdict, so
    the essentials always count as unknown."""
    try:
        known = chirp.get_from_shadow(*(name for name in values if name not in _ESSENTIAL))
    except ChirpError:
        return dict(values)
    return {
        name: value
        for name, value in values.items()
        if name in _ESSENTIAL or unparse(known.get(name)) != unparse(value)
    }


def publish_for_lost_supervisor(
    chirp: Chirp, verdict: Verdict, run: int, immediately: bool
) -> None:
    """The memory figures that the verdict lacks stay as the supervisor last published them.
    Anything else that is undefined is sent only if an earlier run can have left a value."""
    ran_before = "; " in verdict.history
    values: dict[str, Value] = {
        name: value
        for name, value in of_verdict(verdict).items()
        if value is not None or (ran_before and not name.startswith("ChirpMemory"))
    }
    values[RUN] = run
    news = unknown_to_shadow(chirp, values) if immediately else {}
    chirp.set_delayed(values)
    if immediately:
        chirp.set_now(news)
        chirp.log_event(verdict.event_text)
