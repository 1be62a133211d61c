"""What stands out in a tally."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

from condor_hooks.reporting import killers
from condor_hooks.reporting.killers import Killer, narrowest_window
from condor_hooks.reporting.tally import Tally, User
from condor_hooks.reporting.wording import counted, local_time, percent
from condor_hooks.verdict.words import ExitClass

_FEWEST_CASES = 3
_FEWEST_ROOMY_JOBS = 10
_LONGEST_WINDOW_MINUTES = 60
_MOST_KILLS = 0.8
_TIMES_THE_USUAL_RATE = 3
_CHANCE_OF_A_FALSE_ALARM = 0.01
_ALARMING_SHARE = 0.1
_SHOWN_OF_A_KIND = 5

# A class that gathers on one node: what to call it, and what to do.
_NODE_TROUBLES = {
    ExitClass.NODE_OUT_OF_MEMORY: (
        "node-memory",
        "keeps running out of memory",
        "Its slots may promise more than it has: raise RESERVED_MEMORY, or find what else runs.",
    ),
    ExitClass.CRASHED: (
        "node-crashes",
        "has more than its share of crashes",
        "Compare its CPU, libraries and kernel log with the other nodes'.",
    ),
    ExitClass.START_FAILED: (
        "node-start-failures",
        "often cannot start jobs",
        "Look for a missing mount or interpreter.",
    ),
    ExitClass.UNKNOWN: (
        "node-no-verdicts",
        "often gives no verdict",
        "Run `condor-hooks check` there, and look for reboots.",
    ),
}


@dataclass(frozen=True)
class Pattern:
    kind: str
    subject: str
    count: int
    finding: str
    advice: str
    example: str  # a job ID


def _timing(killer: Killer) -> tuple[str, bool]:
    """A clause on when the kills came, and whether that looks like a schedule."""
    timed = sum(killer.by_minute)
    for needed in (timed, math.ceil(_MOST_KILLS * timed)):
        if needed < _FEWEST_CASES:
            continue
        window = narrowest_window(killer.by_minute, needed)
        if window.minutes <= _LONGEST_WINDOW_MINUTES and killer.first and killer.last:
            share = "all" if window.kills == killer.jobs else f"{window.kills:,} of them"
            is_one_burst = killer.last - killer.first <= 60 * _LONGEST_WINDOW_MINUTES
            if is_one_burst:
                return f", {share} {window} on {local_time(killer.first)[:10]}", False
            return f", {share} {window}, over {counted(len(killer.days), 'day')}", True
    return "", False


def _killers(tally: Tally) -> Iterator[Pattern]:
    for name, killer in tally.killers.rows.items():
        if killer.jobs < _FEWEST_CASES:
            continue
        where = counted(len(killer.nodes), "node")
        if len(killer.nodes) == 1:
            (where,) = killer.nodes
        elif len(killer.nodes) == killers.MOST_REMEMBERED:
            where = f"at least {where}"
        when, is_scheduled = _timing(killer)
        if name == killers.UNKNOWN_SENDER:
            advice = "The node service names senders: see that it runs on those nodes."
        elif is_scheduled:
            advice = "That looks scheduled: look for a cron job or a timer."
        else:
            advice = "Find out why it signals jobs' processes."
        finding = f"{counted(killer.jobs, 'job')} on {where} were killed by {name}{when}."
        yield Pattern("killer", name, killer.jobs, finding, advice, killer.example)


def _is_beyond_chance(cases: int, expected: float, nodes: int) -> bool:
    """Among thousands of nodes some are always unlucky. Chernoff's bound on a Poisson count's
    tail, times the number of nodes, bounds the chance that luck alone did this to any of them."""
    if cases < _TIMES_THE_USUAL_RATE * expected:
        return False
    surprise = cases * math.log(cases / expected) - cases + expected
    return surprise > math.log(nodes / _CHANCE_OF_A_FALSE_ALARM)


def _nodes(tally: Tally) -> Iterator[Pattern]:
    all_runs = sum(tally.runs.values())
    for name, node in tally.nodes.rows.items():
        for exit_class, (kind, trouble, advice) in _NODE_TROUBLES.items():
            cases = node.runs[exit_class]
            if cases < _FEWEST_CASES:
                continue
            other_cases, other_runs = tally.runs[exit_class] - cases, all_runs - node.total
            # One more of each, since no case in a few runs does not prove a rate of zero.
            expected = node.total * (other_cases + 1) / (other_runs + 1)
            # A shortage is the node's fault even when every node has it.
            is_alarming = (
                exit_class == ExitClass.NODE_OUT_OF_MEMORY and cases >= _ALARMING_SHARE * node.total
            )
            if is_alarming or _is_beyond_chance(cases, expected, len(tally.nodes.rows)):
                rest = (
                    f", against {percent(other_cases, other_runs)} elsewhere" if other_runs else ""
                )
                share = f"{cases:,} of its {node.total:,} runs ({percent(cases, node.total)}{rest})"
                finding = f"{name} {trouble}: {share}."
                yield Pattern(kind, name, cases, finding, advice, node.example[exit_class])
        if node.unkillable:
            finding = (
                f"{counted(node.unkillable, 'job')} on {name} left processes that survived SIGKILL."
            )
            advice = "Look for a hung mount or device there."
            yield Pattern(
                "node-unkillable", name, node.unkillable, finding, advice, node.unkillable_example
            )


def _short_requests(name: str, user: User) -> Pattern:
    often = "always" if user.short_jobs == user.jobs else "mostly"
    finding = (
        f"{name}'s memory requests are {often} too small: "
        f"{user.short_jobs:,} of {user.jobs:,} jobs reached their limit."
    )
    advice = "Ask them to raise request_memory."
    if user.needed_mb:
        advice = f"request_memory = {user.needed_mb} covers those that finished on a later run."
    elif user.suggested_mb:
        advice = f"The next size to try is request_memory = {user.suggested_mb}."
    example = user.example[ExitClass.OUT_OF_MEMORY]
    return Pattern("user-short", name, user.short_jobs, finding, advice, example)


def _users(tally: Tally) -> Iterator[Pattern]:
    for name, user in tally.users.rows.items():
        if user.short_jobs >= max(_FEWEST_CASES, user.jobs // 2 + 1):
            yield _short_requests(name, user)
        strays = user.runs[ExitClass.STRAY_PROCESSES]
        if strays >= max(_FEWEST_CASES, user.total / 2):
            finding = f"{name}'s jobs leave processes running: {strays:,} of {user.total:,} runs."
            advice = "Their scripts should wait for what they start."
            example = user.example[ExitClass.STRAY_PROCESSES]
            yield Pattern("user-strays", name, strays, finding, advice, example)
        if user.roomy_jobs >= max(_FEWEST_ROOMY_JOBS, 0.9 * user.jobs) and user.roomy_mb:
            finding = (
                f"{name} asks for far more memory than needed: {user.roomy_jobs:,} of "
                f"{user.jobs:,} jobs used under a quarter of their limit."
            )
            advice = f"request_memory = {user.roomy_mb} covers their sampled peaks."
            yield Pattern("user-roomy", name, user.roomy_jobs, finding, advice, "")


def find_patterns(tally: Tally) -> list[Pattern]:
    """Killers, then nodes, then users; within each kind, the largest first."""
    found: list[Pattern] = []
    for finder in (_killers, _nodes, _users):
        found += sorted(finder(tally), key=lambda p: (p.kind, -p.count, p.subject))
    return found


def headline_patterns(patterns: list[Pattern]) -> list[Pattern]:
    """The first few of each kind, so that one kind cannot bury the others."""
    by_kind: dict[str, list[Pattern]] = {}
    for pattern in patterns:
        by_kind.setdefault(pattern.kind, []).append(pattern)
    return [pattern for alike in by_kind.values() for pattern in alike[:_SHOWN_OF_A_KIND]]
