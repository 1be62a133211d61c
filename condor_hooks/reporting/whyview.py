"""The answer of `why`, for people and as JSON."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from condor_hooks.reporting import memorychart
from condor_hooks.reporting.explanation import Explanation
from condor_hooks.reporting.fixes import Fix, fix_for
from condor_hooks.reporting.groups import Group
from condor_hooks.reporting.screen import Screen
from condor_hooks.reporting.wording import counted, duration, local_time, utc_stamp

_EXPLAINED_GROUPS = 5


def _job_as_json(about: Explanation, schedd: Sequence[str]) -> dict[str, Any]:
    started, ended = about.runs.started, about.job.ended
    return {
        "id": about.job.id,
        "owner": about.job.owner,
        "status": about.status,
        "standing": about.runs.standing,
        "class": about.exit_class,
        "verified": about.is_verified,
        "stale_verdict": about.runs.has_stale_verdict,
        "exit_code": about.exit_code,
        "node": about.runs.node or None,
        "started": utc_stamp(started) if started else None,
        "ended": utc_stamp(ended) if started and ended else None,
        "headline": about.headline,
        "account": about.account,
        "evidence": about.evidence,
        "memory": {"requested_mb": about.requested_mb, **asdict(about.memory)},
        "earlier_runs": [
            {"class": run.exit_class, "node": run.node, "started": run.stamp}
            for run in about.runs.earlier
        ],
        "fix": asdict(fix_for(about, schedd)),
    }


def as_json(groups: Sequence[Group], schedd: Sequence[str]) -> dict[str, Any]:
    members = sorted((m for group in groups for m in group.members), key=lambda m: m.job.proc)
    return {
        "jobs": [_job_as_json(about, schedd) for about in members],
        "groups": [
            {
                "ids": [member.job.id for member in group.members],
                "headline": group.example.headline,
                "fix": asdict(group.fix),
            }
            for group in groups
        ],
    }


def _whereabouts(about: Explanation) -> str:
    parts = [about.program, about.job.owner, about.status]
    if started := about.runs.started:
        node = f" on {about.runs.node}" if about.runs.node else ""
        parts.append(f"started {local_time(started)}{node}")
        if (ended := about.job.ended) and ended >= started:
            parts.append(f"ran {duration(ended - started)}")
    return ", ".join(filter(None, parts))


def _show_job(screen: Screen, about: Explanation, fix: Fix, others: int) -> None:
    colour = "green" if about.has_succeeded else "red" if about.exit_class else "yellow"
    screen.prose(f"Job {about.job.id} {about.headline}.", style=f"bold {colour}")
    screen.prose(_whereabouts(about), style="dim")
    screen.line()
    for paragraph in about.account:
        screen.prose(paragraph)
    if evidence := about.evidence:
        screen.heading("Evidence")
        margin = max(map(len, evidence))
        for label, fact in evidence.items():
            screen.prose(fact, f"  {label:{margin}}  ")
    if chart := memorychart.draw(about.memory, screen.width - 2, screen.ascii_only):
        screen.heading("Memory")
        for line in chart:
            screen.line(f"  {line}")
    if earlier := about.runs.earlier:
        screen.heading("Earlier runs")
        margin = max(len(run.exit_class) for run in earlier)
        for run in earlier:
            screen.line(f"  {local_time(run.started)}  {run.exit_class:{margin}}  {run.node}")
    screen.heading(f"What to do, for it and {others:,} like it" if others else "What to do")
    screen.prose(fix.advice, "  ")
    if fix.command:
        screen.line(f"    {fix.command}", "bold cyan")


def show(groups: Sequence[Group]) -> None:
    screen = Screen()
    total = sum(len(group.members) for group in groups)
    if total == 1:
        _show_job(screen, groups[0].example, groups[0].fix, 0)
        return
    screen.line(f"Cluster {groups[0].example.job.cluster} has {counted(total, 'job')}.", "bold")
    screen.table(
        ((f"{len(g.members):,}", g.example.status, g.example.headline, g.ids) for g in groups),
        ("Jobs", "Status", "Each", "IDs"),
        numeric=[0],
    )
    troubled = [group for group in groups if group.needs_attention]
    for group in troubled[:_EXPLAINED_GROUPS]:
        screen.line("\n" + "-" * screen.width, "dim")
        _show_job(screen, group.example, group.fix, len(group.members) - 1)
    if rest := troubled[_EXPLAINED_GROUPS:]:
        screen.line(f"\nFor the other groups, ask about one job, such as {rest[0].example.job.id}.")
