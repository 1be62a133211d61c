"""Which of a DAG's nodes failed first, what that blocked, and how to resume."""

from __future__ import annotations

import math
import os
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from condor_hooks.display.wording import counted
from condor_hooks.reading import eventlog
from condor_hooks.reading.dagmanlog import DagmanLog
from condor_hooks.reading.endings import Outcome
from condor_hooks.reading.eventlog import POST_SCRIPT_FAILURE
from condor_hooks.reading.files import Files
from condor_hooks.reading.grouping import grouped
from condor_hooks.why import dagfiles, lookup
from condor_hooks.why.commands import Fix, as_an_operand
from condor_hooks.why.dagfiles import DagFiles
from condor_hooks.why.explanation import Explanation
from condor_hooks.why.stderr import job_file


@dataclass(frozen=True)
class FailedNode:
    name: str
    # This clause follows the node's name.
    headline: str
    # A node whose PRE script or submission failed has no job.
    job: Explanation | None = None
    attempts: int = 0
    # These are all the jobs that need something done, here or in the node's sub-DAG.
    troubled: Sequence[Explanation] = ()

    @property
    def is_held(self) -> bool:
        return self.job is not None and self.job.job.is_held

    @property
    def failed_at(self) -> float:
        return (self.job and self.job.job.ended) or math.inf


def _failure(name: str, attempts: Sequence[Explanation]) -> FailedNode | None:
    """Each attempt at a node is a cluster. DAGMan judges the last, by its POST script if any."""
    clusters = {about.job.cluster for about in attempts}
    latest = max(clusters)
    last = [about for about in attempts if about.job.cluster == latest]
    scripts = [a.job.text(POST_SCRIPT_FAILURE) for a in last if POST_SCRIPT_FAILURE in a.job]
    if scripts and not any(scripts):
        return None
    ended = (about for about in last if about.job.has_left or about.job.is_held)
    bad = [about for about in ended if about.ending.outcome != Outcome.SUCCEEDED]
    if bad:
        # DAGMan removes the rest of a cluster when one of its jobs fails.
        first = min(bad, key=lambda a: (a.ending.outcome == Outcome.REMOVED, a.job.ended or 0))
        troubled = [a for a in bad if a is first or not a.ending.is_a_removal_by_hand]
        return FailedNode(name, first.headline, first, len(clusters), troubled)
    if scripts:
        return FailedNode(
            name, f"failed because its POST script {max(scripts)}", last[0], len(clusters)
        )
    return None


def _failure_inside(name: str, subdag: Dag, own: FailedNode | None) -> FailedNode | None:
    headline = f"is a sub-DAG that {subdag.headline}"
    if subdag.failed:
        return FailedNode(
            name, headline, subdag.failed[0].job, own.attempts if own else 1, subdag.troubled
        )
    return replace(own, headline=headline, troubled=()) if own and subdag.errors else own


class Dag:
    def __init__(
        self,
        jobs: Sequence[Explanation],
        files: DagFiles,
        dagman: Explanation | None = None,
        seen: set[str] | None = None,
    ) -> None:
        """`seen` has the sub-DAGs that have been read, since they could name each other."""
        self.jobs = jobs
        self.files = files
        self.dagman = dagman
        self.has_run = bool(jobs or files.failed or files.log.exit_status is not None)
        by_node = grouped(jobs, lambda about: about.job.text("DAGNodeName"))
        by_node = {name: jobs for name, jobs in by_node.items() if name not in files.services}
        active = {name for name in by_node if not all(a.job.has_left for a in by_node[name])}
        self.is_running = files.is_locked or (bool(active) and files.log.exit_status is None)
        if dagman:
            self.is_running = not dagman.job.has_left
        failures = {name: _failure(name, by_node[name]) for name in by_node}
        self.has_succeeded = dagman.has_succeeded if dagman else files.log.exit_status == 0
        # A POST script or a FINAL node can overrule the jobs' own results.
        failed = [] if self.has_succeeded else self._failed(failures, active, seen or set())
        self.failed = sorted(failed, key=lambda node: node.failed_at)
        names = {node.name for node in self.failed}
        unfinished = names | active | {name for name in failures if failures[name]}
        # A node without a job, such as a NOOP, shows that it is done when its child starts.
        done = {*by_node, *files.done, *files.ancestors(by_node)} - unfinished
        self.done = sorted(done)
        self.blocked = [n for n in files.descendants(names) if n not in names and n not in done]

    def _failed(
        self, failures: dict[str, FailedNode | None], active: set[str], seen: set[str]
    ) -> list[FailedNode]:
        listed = self.files.failed
        found = dict(failures)
        for name, node in failures.items():
            # When DAGMan gives up, it removes the jobs that are left. Their nodes have not failed.
            was_removed = node and node.job and node.job.ending.is_a_removal_by_hand
            if listed and name not in listed and was_removed:
                found[name] = None
        for name in listed.keys() - failures.keys():
            reason = listed[name] or "see the dagman.out file"
            found[name] = FailedNode(name, f"failed before it had a job: {reason}")
        for name, (description, folder) in self.files.subdags.items():
            if (found.get(name) or name in active) and os.path.realpath(description) not in seen:
                seen.add(os.path.realpath(description))
                subdag = from_description(description, folder, seen)
                found[name] = _failure_inside(name, subdag, found.get(name))
        return [node for _, node in sorted(found.items()) if node]

    @property
    def troubled(self) -> list[Explanation]:
        return [about for node in self.failed for about in node.troubled]

    @property
    def errors(self) -> list[str]:
        """DAGMan's own last complaints, where no job's ending explains its failure."""
        is_explained = self.failed and all(node.job for node in self.failed)
        return [] if is_explained or not self.files.log.exit_status else [*self.files.log.errors]

    @property
    def title(self) -> str:
        names = [self.dagman.job.id] if self.dagman else []
        names += [self.files.path.name] if self.files.path else []
        return " ".join(["DAG", *names]) if names else "The DAG"

    @property
    def headline(self) -> str:
        if self.failed:
            first = self.failed[0]
            verb = "is waiting" if first.is_held else "failed"
            return f"{verb} at node {first.name}, which {first.headline}"
        if self.is_running and (count := self.files.log.failed_count):
            return f"is still running, but {counted(count, 'node')} failed before having a job"
        if self.is_running:
            return "is still running, and no node has failed"
        if self.errors:
            return f"was given up by DAGMan: {self.errors[-1].rstrip('.')}"
        if self.dagman:
            return self.dagman.headline
        if self.files.log.exit_status:
            return f"ended with DAGMan's exit code {self.files.log.exit_status}"
        if self.has_succeeded or (self.files.nodes and set(self.files.nodes) <= set(self.done)):
            return "succeeded"
        return "has no failed node in its log"

    @property
    def account(self) -> list[str]:
        log = self.files.log
        done, total = len(self.done), len(self.files.nodes)
        if log.done_and_total and (log.exit_status is not None or not total):
            done, total = log.done_and_total
        of_all = f" of {total:,}" if total else ""
        failed = max(len(self.failed), log.failed_count * self.is_running)
        told = [f"Done: {done:,}{of_all}. Failed or held: {failed:,}."]
        told += [f"DAGMan wrote: {error}" for error in self.errors]
        if not self.failed:
            return told
        if self.failed[0].attempts > 1:
            told.append(f"Node {self.failed[0].name} was tried {self.failed[0].attempts} times.")
        futile = self.dagman.job.integer("DAG_NodesFutile") if self.dagman else None
        if self.files.nodes:
            told.append(f"That blocks {_listed(self.blocked)}.")
        elif futile is not None:
            told.append(
                f"That blocks {counted(futile, 'node')}. Only the DAG's file has the names."
            )
        else:
            told.append("What that blocks is not known, since the DAG's file is not at hand.")
        return told

    def fix(self, schedd: Sequence[str]) -> Fix:
        path = str(self.files.path or "")
        if not self.failed:
            has_failed = self.dagman.needs_attention if self.dagman else self.files.log.exit_status
            if has_failed and path:
                log = as_an_operand(f"{path}.dagman.out")
                advice = (
                    "Settle what DAGMan complains of, and submit the DAG again. Its log says more:"
                )
                return Fix(advice, shlex.join(["tail", "-n", "40", log]))
            if has_failed:
                return Fix("Settle what DAGMan complains of in its log, and submit the DAG again.")
            return Fix("Nothing yet." if self.is_running else "Nothing.")
        if all(node.is_held for node in self.failed):
            return Fix("The DAG goes on by itself once its held jobs are released.")
        folder, name = os.path.split(path)
        # DAGMan resolves the paths in a DAG against the folder from which it is submitted.
        command = shlex.join(["condor_submit_dag", as_an_operand(name)])
        command = f"cd {shlex.quote(as_an_operand(folder))} && {command}" if folder else command
        wait = "Wait until DAGMan has ended. " if self.is_running else ""
        where = " on its submit node" if schedd else ""
        rescue = self.files.rescue.name if self.files.rescue else "its rescue file"
        return Fix(
            f"{wait}Repair what failed, and submit the DAG again{where}. With {rescue}, DAGMan "
            f"skips the nodes that are done{':' if path else '.'}",
            command if path else None,
        )


def _listed(names: Sequence[str], shown: int = 10) -> str:
    if not names:
        return "no other node"
    more = f", and {len(names) - shown:,} more" if names[shown:] else ""
    return f"{counted(len(names), 'node')}: {', '.join(names[:shown])}{more}"


def _logged_jobs(files: DagFiles) -> list[Explanation]:
    log = Path(f"{files.path}.nodes.log")
    jobs = []
    if files.path and os.path.isfile(log) and os.access(log, os.R_OK):
        jobs = lookup.in_files(Files([log], skip_damaged=True), lambda ad: "DAGNodeName" in ad)
    if jobs:
        return jobs
    ads = list(eventlog.job_ads(files.log.events))
    for ad in ads:
        ad.origin = str(files.path or "")
    return lookup.explained(ads)


def from_description(
    description: Path, folder: Path | None = None, seen: set[str] | None = None
) -> Dag:
    files = dagfiles.read_dag_files(description, folder)
    return Dag(_logged_jobs(files), files, None, seen or {os.path.realpath(description)})


def from_dagman_log(path: Path) -> Dag:
    """This is for a dagman.out that was saved under another name."""
    log = dagfiles.read_dagman_log(path)
    files = DagFiles(failed=log.failed, log=log)
    return Dag(_logged_jobs(files), files)


def from_log(log: Path, jobs: Sequence[Explanation]) -> Dag:
    description = dagfiles.description_of(log)
    return Dag(jobs, dagfiles.read_dag_files(description) if description else DagFiles())


def from_dagman(dagman: Explanation, jobs: Sequence[Explanation]) -> Dag:
    """The jobs' ads know their files, and only the DAG's log knows the results of POST scripts."""
    description = dagfiles.description_of(Path(job_file(dagman.job, "UserLog")))
    if not description:
        return Dag(jobs, DagFiles(), dagman)
    if dagman.job.origin and not os.path.exists(description):
        beside = Path(dagman.job.origin).parent / description.name
        description = beside if os.path.exists(beside) else description
    files = dagfiles.read_dag_files(description)
    logged = {about.job.id: about for about in _logged_jobs(files)}
    if logged and jobs and not logged.keys() & {about.job.id for about in jobs}:
        # The DAG has been submitted again since, and the files are those of the later run.
        return Dag(jobs, replace(files, done=set(), failed={}, log=DagmanLog()), dagman)
    for about in jobs:
        if (twin := logged.pop(about.job.id, None)) and POST_SCRIPT_FAILURE in twin.job:
            about.job.set(**{POST_SCRIPT_FAILURE: twin.job.text(POST_SCRIPT_FAILURE)})
    return Dag([*jobs, *logged.values()], files, dagman)
