"""Putting back what was moved out of a job's cgroup, and the cgroup itself if it was deleted."""

from __future__ import annotations

import logging
import os

from condor_hooks.kernel import cgroups, files, mounts, procfs
from condor_hooks.kernel.cgroups import Cgroup
from condor_hooks.service import tree as service_tree
from condor_hooks.service.jobs import NodeJob
from condor_hooks.service.lineage import Lineage
from condor_hooks.supervisor import jobcgroup

# In an order in which they can be written back: v1 wants the memory limit before the swap limit.
_SETTINGS = (
    "memory.max", "memory.swap.max", "memory.low", "memory.oom.group", "cpu.weight",
    "memory.limit_in_bytes", "memory.memsw.limit_in_bytes", "cpu.shares",
)  # fmt: skip

log = logging.getLogger(__name__)


def _is_outside(pid: int, home: Cgroup, hierarchy: cgroups.Hierarchy) -> bool:
    found = hierarchy.cgroup_of(pid)
    # Read second: on v1 a process that is exiting shows as being in the root cgroup.
    process = procfs.process(pid)
    if not found or not process or process.exiting or not process.alive:
        return False
    return not mounts.is_within(found.path, home.path)


class Escapes:
    def __init__(self, tree: service_tree.Tree, lineage: Lineage, managed: bool) -> None:
        self._tree = tree
        self._lineage = lineage
        self._managed = managed

    def job_cgroup(self, job: NodeJob) -> Cgroup | None:
        if not self._tree.memory or not job.slot_cgroup or job.tag is None:
            return None
        slot = Cgroup(job.slot_cgroup, self._tree.memory.top.version)
        return slot.child(f"{jobcgroup.JOB_PREFIX}{job.tag}")

    def _cpu_slot(self, job: NodeJob) -> Cgroup | None:
        separate = self._managed and self._tree.separate_cpu
        return self._tree.slot_cgroups(job.starter)[-1] if separate else None

    def take_note(self, job: NodeJob) -> None:
        """Remember the job's cgroups as they are, to restore them by."""
        home = self.job_cgroup(job)
        if not home or not self._tree.memory:
            return
        shelter = self._tree.memory.cgroup_of(job.supervisor[0])
        in_slot = shelter and shelter.parent.path == job.slot_cgroup
        job.supervisor_cgroup = shelter.path if shelter and in_slot else ""
        for cgroup in filter(
            None, (home.parent, home, home.child(jobcgroup.MAIN), self._cpu_slot(job))
        ):
            values = {name: files.read_or_empty(cgroup.file(name)).strip() for name in _SETTINGS}
            job.settings[cgroup.path] = {name: value for name, value in values.items() if value}

    def _restore(self, cgroup: Cgroup, hierarchy: cgroups.Hierarchy, job: NodeJob) -> Cgroup:
        if not cgroup.exists():
            if cgroup.parent.path in job.settings:
                self._restore(cgroup.parent, hierarchy, job)
            service_tree.make_way_to(cgroup, hierarchy.top)
            for name, value in job.settings.get(cgroup.path, {}).items():
                files.try_write(cgroup.file(name), value)
            if hierarchy is self._tree.memory:
                service_tree.hand_over(cgroup, job.uid)
        return cgroup

    def _belongs_to_supervisor(self, pid: int, job: NodeJob) -> bool:
        kin = self._lineage.get(pid)
        is_helper = kin and kin.parent and kin.parent.pid == job.supervisor[0] and pid != job.main
        return pid in (job.supervisor[0], job.init) or bool(is_helper)

    def put_back(self, job: NodeJob) -> int:
        """Returns how many of the job's processes were outside."""
        home, memory = self.job_cgroup(job), self._tree.memory
        if not home or not memory or not job.settings or (job.observe_only and not self._managed):
            return 0
        main = home.child(jobcgroup.MAIN)
        shelter = Cgroup(job.supervisor_cgroup, home.version) if job.supervisor_cgroup else None
        ours = {pid for pid in (job.supervisor[0], job.init) if pid in job.members}
        missing = job.members - ours - set(main.pids())
        if missing:
            missing -= set(home.all_pids())
        helpers = {pid for pid in missing if self._belongs_to_supervisor(pid, job)}
        moved = self._return(missing - helpers, home, main, memory, job)
        if shelter:
            self._return((ours | helpers) - set(shelter.pids()), home.parent, shelter, memory, job)
        cpu_slot = self._cpu_slot(job)
        if cpu_slot and self._tree.separate_cpu:
            strayed = job.members - set(cpu_slot.pids())
            moved |= self._return(strayed, cpu_slot, cpu_slot, self._tree.separate_cpu, job) - ours
        if moved:
            log.warning("put %d processes of %s back into their cgroup", len(moved), job.slot_name)
        return len(moved)

    def _return(
        self, pids: set[int], home: Cgroup, to: Cgroup, hierarchy: cgroups.Hierarchy, job: NodeJob
    ) -> set[int]:
        moved = set()
        for pid in pids:
            if _is_outside(pid, home, hierarchy):
                try:
                    target = self._restore(to, hierarchy, job)
                    # A pilot may have turned it into a parent, which on v2 takes no processes.
                    (target.child("returned").create() if target.enabled() else target).adopt(pid)
                    moved.add(pid)
                except OSError as error:
                    if os.path.exists(f"/proc/{pid}"):
                        log.warning("cannot put back pid %d: %s", pid, files.explain(error))
        return moved
