"""Which of a DAG's nodes failed first, what that blocked, and how to resume."""

from __future__ import annotations

import math
import os
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from condor_hooks.display.wording import counted
from condor_hooks.reading.endings import Outcome
from condor_hooks.reading.eventlog import POST_SCRIPT_FAILURE
from condor_hooks.reading.files import Files
from condor_hooks.reading.jobad import HAS_LEFT_THE_QUEUE, Status
from condor_hooks.why import dagfiles, lookup
from condor_hooks.why.dagfiles import DagFiles
from condor_hooks.why.explanation import Explanation
from condor_hooks.why.fixes import Fix
from condor_hooks.why.stderr import job_file

DAG_FILE_PLACEHOLDER = "DAG_FILE"


@dataclass(frozen=True)
class FailedNode:
    name: str
    # This clause follows the node's name.
    headline: str
    # A node whose PRE script or submission failed has no job.
    job: Explanation | None = None
    attempts: int = 0

    @property
    def is_held(self) -> bool:
        return self.job is not None and self.job.job.status == Status.HELD

    @property
    def failed_at(self) -> float:
        return (self.job and self.job.job.ended) or math.inf


def _failure(name: str, attempts: Sequence[Explanation]) -> FailedNode | None:
    """Each attempt at a node is a cluster. DAGMan judges the last, by its POST script if any."""
    clusters = {about.job.cluster for about in attempts}
    last = [about for about in attempts if about.job.cluster == max(clusters)]
    scripts = [a.job.text(POST_SCRIPT_FAILURE) for a in last if POST_SCRIPT_FAILURE in a.job]
    if scripts and not any(scripts):
        return None
    bad = [
        about
        for about in last
        if about.job.status in (*HAS_LEFT_THE_QUEUE, Status.HELD)
        and about.ending.outcome != Outcome.SUCCEEDED
    ]
    if bad:
        # DAGMan removes the rest of a cluster when one of its jobs fails.
        first = min(bad, key=lambda a: (a.ending.outcome == Outcome.REMOVED, a.job.ended or 0))
        return FailedNode(name, first.headline, first, len(clusters))
    if scripts:
        return FailedNode(
            name, f"failed because its POST script {max(scripts)}", last[0], len(clusters)
        )
    return None


class Dag:
    def __init__(
        self, jobs: Sequence[Explanation], files: DagFiles, dagman: Explanation | None = None
    ) -> None:
        self.jobs = jobs
        self.files = files
        self.dagman = dagman
        by_node: dict[str, list[Explanation]] = {}
        for about in jobs:
            by_node.setdefault(about.job.text("DAGNodeName"), []).append(about)
        failed = [node for name in by_node if (node := _failure(name, by_node[name]))]
        failed += [
            FailedNode(name, f"failed before it had a job: {error or 'see the dagman.out file'}")
            for name, error in files.failed.items()
            if name not in by_node
        ]
        if dagman and dagman.has_succeeded:
            failed = []  # A POST script or a FINAL node has overruled the jobs' own results.
        self.failed = sorted(failed, key=lambda node: node.failed_at)
        names = {node.name for node in self.failed}
        active = {
            n for n in by_node if any(a.job.status not in HAS_LEFT_THE_QUEUE for a in by_node[n])
        }
        self.done = sorted((by_node.keys() | files.done) - names - active)
        self.blocked = [n for n in files.descendants(names) if n not in names | set(self.done)]
        self.is_running = files.is_locked or bool(active)
        if dagman:
            self.is_running = dagman.job.status not in HAS_LEFT_THE_QUEUE

    @property
    def title(self) -> str:
        words = [
            "DAG",
            self.dagman and self.dagman.job.id,
            self.files.path and self.files.path.name,
        ]
        named = list(map(str, filter(None, words)))
        return " ".join(named) if named[1:] else "The DAG"

    @property
    def headline(self) -> str:
        if self.failed:
            first = self.failed[0]
            verb = "is waiting" if first.is_held else "failed"
            return f"{verb} at node {first.name}, which {first.headline}"
        if self.is_running:
            return "is still running, and no node has failed"
        if self.dagman:
            return self.dagman.headline
        if self.files.nodes and set(self.files.nodes) <= set(self.done):
            return "succeeded"
        return "has no failed node in its log"

    @property
    def account(self) -> list[str]:
        total = f" of {len(self.files.nodes):,}" if self.files.nodes else ""
        told = [f"Done: {len(self.done):,}{total}. Failed or held: {len(self.failed):,}."]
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
        path = str(self.files.path or DAG_FILE_PLACEHOLDER)
        if not self.failed:
            if self.dagman and self.dagman.needs_attention and self.files.path:
                return Fix(
                    "Read DAGMan's log:", shlex.join(["tail", "-n", "40", f"{path}.dagman.out"])
                )
            return Fix("Nothing yet." if self.is_running else "Nothing.")
        if all(node.is_held for node in self.failed):
            return Fix("The DAG goes on by itself once its held jobs are released.")
        folder, name = os.path.split(path)
        # DAGMan resolves the paths in a DAG against the folder from which it is submitted.
        command = shlex.join(["condor_submit_dag", f"./{name}" if name.startswith("-") else name])
        command = f"cd {shlex.quote(folder)} && {command}" if folder else command
        wait = "Wait until DAGMan has ended. " if self.is_running else ""
        where = " on its submit node" if schedd else ""
        rescue = self.files.rescue.name if self.files.rescue else "its rescue file"
        return Fix(
            f"{wait}Repair what failed, and submit the DAG again{where}. With {rescue}, DAGMan "
            "skips the nodes that are done:",
            command,
        )


def _listed(names: Sequence[str], shown: int = 10) -> str:
    if not names:
        return "no other node"
    more = f", and {len(names) - shown:,} more" if names[shown:] else ""
    return f"{counted(len(names), 'node')}: {', '.join(names[:shown])}{more}"


def _logged_jobs(description: Path) -> list[Explanation]:
    log = Path(f"{description}.nodes.log")
    if not os.path.isfile(log) or not os.access(log, os.R_OK):
        return []
    # DAGMan and the shadows may be in the middle of appending an event.
    return lookup.in_files(Files([log], skip_damaged=True), lambda ad: "DAGNodeName" in ad)


def from_description(description: Path) -> Dag:
    return Dag(_logged_jobs(description), dagfiles.read_dag_files(description))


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
    logged = {about.job.id: about for about in _logged_jobs(description)}
    if logged and jobs and not logged.keys() & {about.job.id for about in jobs}:
        # The DAG has been submitted again since, and the files are those of the later run.
        return Dag(jobs, replace(files, done=set(), failed={}), dagman)
    for about in jobs:
        if (twin := logged.pop(about.job.id, None)) and POST_SCRIPT_FAILURE in twin.job:
            about.job.set(**{POST_SCRIPT_FAILURE: twin.job.text(POST_SCRIPT_FAILURE)})
    return Dag([*jobs, *logged.values()], files, dagman)
