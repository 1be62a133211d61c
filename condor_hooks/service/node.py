"""Looking after the node's jobs, from a supervisor's first word until its starter has gone."""

from __future__ import annotations

import logging
import subprocess
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

from condor_hooks.condor.tools import ToolError
from condor_hooks.kernel import files, procfs
from condor_hooks.kernel.cgroups import Cgroup
from condor_hooks.kernel.procfs import is_alive
from condor_hooks.service import startd
from condor_hooks.service.escapes import Escapes
from condor_hooks.service.exitgate import ExitGate
from condor_hooks.service.jobs import Jobs, NodeJob
from condor_hooks.service.lineage import real_uid
from condor_hooks.service.lostsupervisors import LostSupervisors
from condor_hooks.service.startd import Allowance
from condor_hooks.service.starterport import ChirpRelay
from condor_hooks.service.tree import Tree
from condor_hooks.service.unkillables import Unkillables
from condor_hooks.service.witness import Witness
from condor_hooks.supervisor import jobcgroup, namespace
from condor_hooks.supervisor.context import MANAGED, Installation

_JOBS_OOM_SCORE = 800  # the starter gives it to jobs and sshd, but not to hooks or transfers
_UNSUPERVISED_PREFIX = "unsupervised-"

log = logging.getLogger(__name__)


def _scatter_pids(supervisor: int) -> None:
    """In the starter's PID namespace every job would be PID 2, and only root can change that."""
    inside = ["/usr/bin/nsenter", f"--target={supervisor}", "--pid"]
    script = f"echo {namespace.random_pid()} >{namespace.LAST_PID}"
    try:
        subprocess.run([*inside, "/bin/sh", "-c", script], env={}, timeout=5, check=True)
    except (OSError, subprocess.SubprocessError) as error:
        log.warning("the job of pid %d counts its PIDs from 2: %s", supervisor, error)


class Node:
    def __init__(self, installation: Installation, state: Path, gate: ExitGate) -> None:
        self.managed = installation.profile == MANAGED
        self.tree = Tree()
        self.jobs = Jobs(state / "jobs")
        self.jobs.load()
        self.witness = Witness(self.jobs, self.tree.memory)
        self.lost = LostSupervisors(gate, self.witness, state)
        self.chirp_relay = ChirpRelay()
        self.unkillables = Unkillables(self.tree)
        self._escapes = Escapes(self.tree, self.witness.lineage, self.managed)
        self._startd = startd.Startd(installation.tools())
        self._threads = ThreadPoolExecutor(max_workers=4)
        self._allowances: dict[tuple[int, int], Future[Allowance]] = {}
        self._unannounced: set[tuple[int, int]] = set()

    def close(self) -> None:
        self.witness.close()
        self.lost.close()
        self.chirp_relay.close()
        self._threads.shutdown(wait=False, cancel_futures=True)

    def unfit_because(self) -> str:
        problem = self.tree.problem() if self.managed else ""
        return problem and f"the node service cannot make cgroups: {problem}"

    def allowance(self, starter: tuple[int, int]) -> Allowance | None:
        """None while the startd has not answered. It is asked once for each starter."""
        if starter not in self._allowances:
            slot = startd.slot_name(starter[0])
            self._allowances[starter] = self._threads.submit(self._startd.allowance, slot)
        asked = self._allowances[starter]
        if asked.done() and asked.exception():
            del self._allowances[starter]
        return asked.result() if asked.done() else None

    def place(
        self,
        child: procfs.Process,
        starter: tuple[int, int],
        allowance: Allowance,
        supervised: bool,
    ) -> Cgroup:
        """Put a starter's child under the slot's limit. Asking again moves nothing."""
        uid = real_uid(child.pid)
        if uid is None or not is_alive(child.identity):
            raise ProcessLookupError(f"pid {child.pid} has gone")
        slot = self.tree.prepare_slot(starter, allowance, uid)
        if not self.tree.is_placed(child.pid, starter):
            prefix = jobcgroup.SUPERVISOR_PREFIX if supervised else _UNSUPERVISED_PREFIX
            self.tree.place(child.pid, starter, f"{prefix}{child.pid}")
            for process in procfs.descendants(child.pid):
                self.tree.place(process.pid, starter, f"{prefix}{child.pid}")
        return slot

    def delegated_slot(self, child: procfs.Process, starter: tuple[int, int], uid: int) -> str:
        """In `nested`: the cgroup that the starter has handed to this job's user."""
        memory = self.tree.memory
        found = memory.cgroup_of(child.pid) if memory and memory.top.version == 2 else None
        if not memory or not found:
            return ""
        if found.name.startswith(jobcgroup.SUPERVISOR_PREFIX) or jobcgroup.is_starters_scope(found):
            found = found.parent
        starters = memory.cgroup_of(starter[0])
        shared = starters is None or starters.path == found.path
        return "" if shared or found.owner() != uid else found.path

    def enrol(self, job: NodeJob) -> None:
        earlier = self.jobs.of_starter(job.starter)
        if earlier:
            self.finish(earlier)
        if job.slot_cgroup and not job.observe_only:
            # Or any OOM kill in the job, for whatever shortage, takes the supervisor too.
            files.try_write(f"{job.slot_cgroup}/memory.oom.group", 0)
        if procfs.is_in_pid_namespace(job.supervisor[0]):
            _scatter_pids(job.supervisor[0])
        self.witness.follow_processes()
        self.witness.enrol(job)
        self.jobs.save(job)

    def note_start(self, job: NodeJob) -> None:
        if not job.observe_only:
            # Only now, so that the job has inherited the starter's high score and goes first.
            for pid in job.members & {job.supervisor[0], job.init}:
                files.try_write(f"/proc/{pid}/oom_score_adj", 0)
        self._escapes.take_note(job)
        self.jobs.save(job)

    def finish(self, job: NodeJob) -> None:
        """The supervisor has gone: so must everything of its job."""
        if job.finished:
            return
        job.finished = True
        self.witness.repair()
        ours = self._cgroups_of(job)
        strayed = [pid for pid in job.members if real_uid(pid) == job.uid]
        self.unkillables.take([*strayed, *(pid for cgroup in ours for pid in cgroup.all_pids())])
        # Not left to look_round, or each self-checkpoint would add a set until the starter ends.
        # In `nested` the starter is walking these now, and aborts if one vanishes under it.
        for cgroup in ours if self.managed else ():
            cgroup.remove()

    def _cgroups_of(self, job: NodeJob) -> list[Cgroup]:
        home = self._escapes.job_cgroup(job)
        if not home or home.parent.owner() != job.uid:
            return []  # The slot may be another user's by now.
        return [home, home.parent.child(f"{jobcgroup.SUPERVISOR_PREFIX}{job.tag}")]

    def finish_the_ended(self) -> None:
        """Cheap enough for every batch of process events."""
        for job in self.jobs:
            if not job.finished and job.supervisor[0] not in job.members:
                self.finish(job)

    def look_round(self) -> None:
        self.witness.repair()
        self.finish_the_ended()
        for job in self.jobs:
            if job.finished:
                if not is_alive(job.starter):
                    self.jobs.drop(job)
                    for cgroup in self._cgroups_of(job):
                        cgroup.remove()
                    self._clear_slot(job.starter)
            elif escaped := self._escapes.put_back(job):
                job.escaped += escaped
                self.jobs.save(job)
        self.unkillables.review()

    def sweep(self) -> None:
        """For what nobody told us about."""
        for job in self.jobs:
            # The init of a PID namespace never finishes exiting while something in it is stuck.
            supervisor = procfs.process(job.supervisor[0])
            if not supervisor or supervisor.exiting or not is_alive(job.starter):
                self.finish(job)
        self.chirp_relay.forget_the_gone()
        running = {job.starter for job in self.jobs}
        for starter in (self.tree.slots() | set(self._allowances)) - running:
            if not is_alive(starter):
                self._clear_slot(starter)
        if self.managed:
            self._place_the_unannounced()

    def _clear_slot(self, starter: tuple[int, int]) -> None:
        self._allowances.pop(starter, None)
        for cgroup in self.tree.slot_cgroups(starter):
            self.unkillables.take(cgroup.all_pids())
            cgroup.remove()

    def _place_the_unannounced(self) -> None:
        """A job runs code before we do, by LD_PRELOAD. Not asking must not spare it the limit."""
        seen_before, self._unannounced = self._unannounced, set()
        for starter in startd.starters():
            job = self.jobs.of_starter(starter.identity)
            for child in [] if job and not job.finished else procfs.children(starter.pid):
                score = files.read_or_empty(f"/proc/{child.pid}/oom_score_adj")
                is_job = int(score or 0) >= _JOBS_OOM_SCORE
                if not is_job or self.tree.is_placed(child.pid, starter.identity):
                    continue
                self._unannounced.add(child.identity)
                try:
                    allowance = self.allowance(starter.identity)
                    if allowance and child.identity in seen_before and real_uid(child.pid):
                        self.place(child, starter.identity, allowance, supervised=False)
                except (OSError, ToolError) as error:
                    log.warning("cannot limit pid %d: %s", child.pid, error)
