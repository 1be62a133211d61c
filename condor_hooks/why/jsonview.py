"""The answer of `why` as JSON."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from condor_hooks.display.wording import utc_stamp
from condor_hooks.why.answer import Answer
from condor_hooks.why.dag import Dag
from condor_hooks.why.evidence import evidence_for
from condor_hooks.why.explanation import Explanation
from condor_hooks.why.fixes import fix_for
from condor_hooks.why.stderr import Stderr


def _stderr(stderr: Stderr) -> dict[str, Any]:
    return {
        "path": stderr.path,
        "line": stderr.decisive_line,
        "last_line": stderr.last_line,
        "hint": stderr.hint and stderr.hint.kind,
        "meaning": stderr.hint and stderr.hint.meaning,
        "doubt": stderr.doubt or None,
    }


def _job(about: Explanation, schedd: Sequence[str]) -> dict[str, Any]:
    started, ended, hold, stall = about.runs.started, about.job.ended, about.hold, about.stall
    return {
        "id": about.job.id,
        "owner": about.job.owner,
        "status": about.status,
        "standing": about.runs.standing.value,
        "class": about.exit_class,
        "cause": about.cause or None,
        "verified": about.is_verified,
        "stale_verdict": about.runs.has_stale_verdict,
        "outcome": about.ending.outcome.value,
        "exit_code": about.exit_code,
        "signal": about.ending.signal,
        "hold": hold and {**asdict(hold), "kind": hold.kind.value},
        "lost": {"count": about.lost_count, "processes": about.lost} if about.lost else None,
        "stalled": stall and {"since": utc_stamp(stall.since), "on": stall.on or None},
        "node": about.runs.node or None,
        "dag_node": about.job.text("DAGNodeName") or None,
        "started": utc_stamp(started) if started else None,
        "ended": utc_stamp(ended) if started and ended else None,
        "headline": about.headline,
        "account": about.account,
        "stderr": about.stderr and _stderr(about.stderr),
        "evidence": evidence_for(about),
        "memory": {"requested_mb": about.requested_mb, **asdict(about.memory)},
        "memory_retries": [{"from_mb": had, "to_mb": got} for had, got in about.retry_steps],
        "earlier_runs": [
            {
                "class": run.exit_class,
                "node": run.node,
                "started": utc_stamp(run.started),
                "ending": label,
            }
            for run, label in about.earlier_runs
        ],
        "fix": asdict(fix_for(about, schedd)),
    }


def _dag(dag: Dag, schedd: Sequence[str]) -> dict[str, Any]:
    return {
        "file": dag.files.path and str(dag.files.path),
        "headline": dag.headline,
        "account": dag.account,
        "done": dag.done,
        "failed": [
            {
                "node": node.name,
                "headline": node.headline,
                "attempts": node.attempts,
                "job": node.job and _job(node.job, schedd),
            }
            for node in dag.failed
        ],
        "blocked": dag.blocked if dag.files.nodes else None,
        "fix": asdict(dag.fix(schedd)),
    }


def as_json(answer: Answer) -> dict[str, Any]:
    members = [member for group in answer.groups for member in group.members]
    members.sort(key=lambda about: (about.job.cluster, about.job.proc))
    return {
        "jobs": [_job(about, answer.schedd) for about in members],
        "groups": [
            {
                "ids": [member.job.id for member in group.members],
                "headline": group.example.headline,
                "fix": asdict(group.fix),
            }
            for group in answer.groups
        ],
        "dag": answer.dag and _dag(answer.dag, answer.schedd),
        "notes": list(answer.notes),
    }
