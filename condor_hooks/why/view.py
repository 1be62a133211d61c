"""The answer of `why` in the terminal."""

from __future__ import annotations

from collections.abc import Sequence

from condor_hooks.display.screen import Screen
from condor_hooks.display.wording import duration, local_time
from condor_hooks.why import memorychart
from condor_hooks.why.answer import Answer
from condor_hooks.why.dag import Dag
from condor_hooks.why.evidence import evidence_for
from condor_hooks.why.explanation import Explanation
from condor_hooks.why.fixes import Fix, fix_for
from condor_hooks.why.stderr import Stderr

_EXPLAINED_GROUPS = 8
_LISTED_ROWS = 30
_LISTED_RUNS = 10


def _whereabouts(about: Explanation) -> str:
    job = about.job
    # An event log names neither the program nor the owner.
    parts = [about.program, job.owner if "Owner" in job or "User" in job else "", about.status]
    if started := about.runs.started:
        node = f" on {about.runs.node}" if about.runs.node else ""
        parts.append(f"started {local_time(started)}{node}")
        if (seconds := about.runs.seconds(job.ended)) is not None:
            parts.append(f"ran {duration(seconds)}")
    return ", ".join(filter(None, parts))


def _show_stderr(screen: Screen, stderr: Stderr) -> None:
    screen.heading(f"From {stderr.path}")
    for line in dict.fromkeys([stderr.decisive_line, stderr.last_line]):
        screen.prose(line, "  > ")
    if stderr.hint:
        screen.prose(stderr.hint.meaning, "  ")
    if stderr.doubt:
        screen.prose(stderr.doubt, "  ", "dim")


def _show_fix(screen: Screen, heading: str, fix: Fix) -> None:
    screen.heading(heading)
    screen.prose(fix.advice, "  ")
    if fix.command:
        screen.line(f"    {fix.command}", "bold cyan")


def _show_job(screen: Screen, about: Explanation, fix: Fix | None, others: int = 0) -> None:
    colour = "green" if about.has_succeeded else "red" if about.needs_attention else "yellow"
    screen.prose(f"Job {about.job.id} {about.headline}.", style=f"bold {colour}")
    screen.prose(_whereabouts(about), style="dim")
    screen.line()
    for paragraph in about.account:
        screen.prose(paragraph)
    if about.stderr:
        _show_stderr(screen, about.stderr)
    if evidence := evidence_for(about):
        screen.heading("Evidence")
        margin = max(map(len, evidence))
        for label, fact in evidence.items():
            screen.prose(fact, f"  {label:{margin}}  ")
    if chart := memorychart.draw(about.memory, screen.width - 2, screen.ascii_only):
        screen.heading("Memory")
        for line in chart:
            screen.line(f"  {line}")
    if earlier := about.earlier_runs:
        is_cut = len(earlier) > _LISTED_RUNS
        screen.heading(
            f"The last {_LISTED_RUNS} of {len(earlier):,} earlier runs"
            if is_cut
            else "Earlier runs"
        )
        screen.table(
            (local_time(run.started), label, run.node) for run, label in earlier[-_LISTED_RUNS:]
        )
    if fix:
        _show_fix(
            screen, f"What to do, for it and {others:,} like it" if others else "What to do", fix
        )


def _rule(screen: Screen) -> None:
    screen.line("\n" + "-" * screen.width, "dim")


def _show_dag(screen: Screen, dag: Dag, schedd: Sequence[str]) -> None:
    screen.prose(f"{dag.title} {dag.headline}.", style="bold red" if dag.failed else "bold")
    for paragraph in dag.account:
        screen.prose(paragraph)
    if dag.failed[1:]:
        screen.heading("Nodes that failed, the earliest first")
        rows = [(n.name, n.job.job.id if n.job else "", n.headline) for n in dag.failed]
        screen.table(rows[:_LISTED_ROWS], ("Node", "Job", "It"))
        if rows[_LISTED_ROWS:]:
            screen.prose(f"And {len(rows) - _LISTED_ROWS:,} more, which --json lists.", "  ")
    if first := next((n.job for n in dag.failed if n.job and not n.job.has_succeeded), None):
        _rule(screen)
        _show_job(screen, first, fix_for(first, schedd))
    _show_fix(screen, "To resume the DAG" if dag.failed else "What to do", dag.fix(schedd))


def _show_groups(screen: Screen, answer: Answer) -> None:
    groups = answer.groups
    screen.prose(answer.title, style="bold")
    if not groups:
        return
    rows = [(f"{len(g.members):,}", g.example.status, g.example.headline, g.ids) for g in groups]
    screen.table(rows[:_LISTED_ROWS], ("Jobs", "Status", "Each", "IDs"), numeric=[0])
    if rows[_LISTED_ROWS:]:
        screen.prose(f"And {len(rows) - _LISTED_ROWS:,} more groups, which --json lists.", "  ")
    troubled = [group for group in groups if group.needs_attention]
    for group in troubled[:_EXPLAINED_GROUPS]:
        _rule(screen)
        _show_job(screen, group.example, group.fix, len(group.members) - 1)
    if rest := troubled[_EXPLAINED_GROUPS:]:
        screen.line(f"\nFor the other groups, ask about one job, such as {rest[0].example.job.id}.")


def show(answer: Answer) -> None:
    screen = Screen()
    for note in answer.notes:
        screen.prose(note, style="yellow")
    if answer.dag:
        _show_dag(screen, answer.dag, answer.schedd)
    elif sum(len(group.members) for group in answer.groups) == 1:
        _show_job(screen, answer.groups[0].example, answer.groups[0].fix)
    else:
        _show_groups(screen, answer)
