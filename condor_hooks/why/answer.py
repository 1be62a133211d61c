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
from condor_hooks.why.groups import Group, common_failure, group_alike
from condor_hooks.why.sizing import Sizing, sizings


@dataclass(frozen=True)
class Answer:
    # This sentence introduces the groups.
    title: str
    groups: Sequence[Group]
    dag: Dag | None = None
    # These arguments lead HTCondor's tools to the jobs' schedd.
    schedd: Sequence[str] = ()
    notes: Sequence[str] = ()
    # These two concern all the jobs, so they are left out where only troubled ones were sought.
    common_failure: str = ""
    sizings: Sequence[Sizing] = ()


def _answer(
    title: str,
    jobs: Sequence[Explanation],
    source: Files | sources.QueueAndHistory,
    workflow: Dag | None = None,
) -> Answer:
    schedd, notes = source.tool_arguments, list(dict.fromkeys(source.notes))
    groups = group_alike(jobs, schedd)
    if workflow:
        sized = sizings(workflow.jobs, workflow.files.nodes)
        return Answer(title, groups, workflow, schedd, notes, sizings=sized)
    return Answer(title, groups, None, schedd, notes, common_failure(groups), sizings(jobs, {}))


def about_an_id(wanted: JobId, source: Files | sources.QueueAndHistory) -> Answer:
    jobs, nodes = lookup.by_id(source, wanted)
    workflow = dag.from_dagman(jobs[0], nodes) if jobs[0].job.is_dagman else None
    title = f"Cluster {wanted.cluster} has {counted(len(jobs), 'job')}."
    return _answer(title, jobs, source, workflow)


def about_a_batch(name: str, source: Files | sources.QueueAndHistory) -> Answer:
    jobs = lookup.by_batch(source, name)
    return _answer(f"The batch {printable(name)} has {counted(len(jobs), 'job')}.", jobs, source)


def _named_dag(path: Path) -> Dag | None:
    """Gives the DAG if the file is its description, or is one that DAGMan wrote for it."""
    description = dagfiles.description_of(path)
    if dagfiles.is_dagman_log(path):
        return dag.from_description(description) if description else dag.from_dagman_log(path)
    if dagfiles.is_description(path):
        description = path
    elif not description or not description.is_file() or path.name.endswith(".nodes.log"):
        return None
    found = dag.from_description(description)
    if not found.has_run:
        name = printable(str(description))
        raise UserError(f"{name} is a DAG that has not run here: {name}.nodes.log has no jobs")
    return found


def _is_a_dags_log(path: Path, jobs: Sequence[Explanation]) -> bool:
    """A node's own log names the node too, but it lacks the other nodes and the POST script."""
    nodes = {about.job.text("DAGNodeName") for about in jobs}
    if not nodes or "" in nodes or any("Iwd" in about.job for about in jobs):
        return False
    return len(nodes) > 1 or dagfiles.description_of(path) is not None


def about_files(paths: Sequence[Path], skip_damaged: bool, since: int | None) -> Answer:
    files = Files(paths, skip_damaged)
    if not paths[1:] and paths[0] != STDIN and (named := _named_dag(paths[0])):
        return _answer("", named.jobs, files, named)

    def is_recent(ad: JobAd) -> bool:
        is_new = not since or ad.status == Status.HELD or (ad.ended or since) >= since
        return is_new and not ad.is_a_trial

    jobs = lookup.in_files(files, is_recent, lookup.MOST_JOBS_OF_A_FILE)
    workflow = None
    if not paths[1:] and _is_a_dags_log(paths[0], jobs):
        workflow = dag.from_log(paths[0], jobs)
    return _answer(f"{counted(len(jobs), 'job')} in {files.title}.", jobs, files, workflow)


def about_the_caller(source: sources.QueueAndHistory, since: int) -> Answer:
    user = getpass.getuser()
    jobs = lookup.troubled(source, user, since)
    number = counted(len(jobs), "job") if jobs else "no job"
    title = f"{user} has {number} held, stalled, idle, or failed since {local_time(since)}."
    schedd = source.tool_arguments
    return Answer(title, group_alike(jobs, schedd), None, schedd, source.notes)
