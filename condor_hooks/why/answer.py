"""Turns what the user asked into the jobs, or the DAG, to explain."""

from __future__ import annotations

import getpass
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from condor_hooks.display.wording import counted, local_time
from condor_hooks.errors import UserError
from condor_hooks.reading import sources
from condor_hooks.reading.files import STDIN, Files
from condor_hooks.reading.jobad import JobAd, Status, printable
from condor_hooks.reading.jobid import JobId
from condor_hooks.why import dag, dagfiles, lookup
from condor_hooks.why.dag import Dag
from condor_hooks.why.explanation import Explanation
from condor_hooks.why.groups import Group, group_alike


@dataclass(frozen=True)
class Answer:
    # This sentence introduces the groups.
    title: str
    groups: Sequence[Group]
    dag: Dag | None = None
    # These arguments lead HTCondor's tools to the jobs' schedd.
    schedd: Sequence[str] = ()
    notes: Sequence[str] = ()


def _answer(
    title: str,
    jobs: Sequence[Explanation],
    source: Files | sources.QueueAndHistory,
    workflow: Dag | None = None,
) -> Answer:
    schedd = source.tool_arguments
    return Answer(
        title, group_alike(jobs, schedd), workflow, schedd, list(dict.fromkeys(source.notes))
    )


def about_an_id(wanted: JobId, source: Files | sources.QueueAndHistory) -> Answer:
    jobs, nodes = lookup.by_id(source, wanted)
    workflow = dag.from_dagman(jobs[0], nodes) if jobs[0].job.is_dagman else None
    title = f"Cluster {wanted.cluster} has {counted(len(jobs), 'job')}."
    return _answer(title, jobs, source, workflow)


def _described_dag(paths: Sequence[Path]) -> Path | None:
    """Gives a DAG's description if the one file is that, or is one that DAGMan wrote for it."""
    if paths[1:] or paths[0] == STDIN:
        return None
    if dagfiles.is_description(paths[0]):
        return paths[0]
    description = dagfiles.description_of(paths[0])
    is_log_of_nodes = paths[0].name.endswith(".nodes.log")
    return description if description and description.is_file() and not is_log_of_nodes else None


def _is_a_dags_log(path: Path, jobs: Sequence[Explanation]) -> bool:
    """A node's own log names the node too, but it lacks the other nodes and the POST script."""
    nodes = {about.job.text("DAGNodeName") for about in jobs}
    if not nodes or "" in nodes or any("Iwd" in about.job for about in jobs):
        return False
    return len(nodes) > 1 or dagfiles.description_of(path) is not None


def about_files(paths: Sequence[Path], skip_damaged: bool, since: int | None) -> Answer:
    if description := _described_dag(paths):
        described = dag.from_description(description)
        if not described.jobs and not described.failed:
            name = printable(str(description))
            raise UserError(f"{name} is a DAG that has not run here: {name}.nodes.log has no jobs")
        return Answer("", group_alike(described.jobs), described)

    def is_recent(ad: JobAd) -> bool:
        return not since or ad.status == Status.HELD or (ad.ended or since) >= since

    files = Files(paths, skip_damaged)
    jobs = lookup.in_files(files, is_recent, lookup.MOST_JOBS_OF_A_FILE)
    workflow = None
    if not paths[1:] and _is_a_dags_log(paths[0], jobs):
        workflow = dag.from_log(paths[0], jobs)
    return _answer(f"{counted(len(jobs), 'job')} in {files.title}.", jobs, files, workflow)


def about_the_caller(source: sources.QueueAndHistory, since: int) -> Answer:
    user = getpass.getuser()
    jobs = lookup.troubled(source, user, since)
    number = counted(len(jobs), "job") if jobs else "no job"
    title = f"{user} has {number} held, stalled, or failed since {local_time(since)}."
    return _answer(title, jobs, source)
