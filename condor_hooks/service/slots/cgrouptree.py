"""The service's own cgroups, on v1 or v2.

    condor-hooks
      starter-PID-START    in `managed`, a slot: root's limits, delegated below
      unkillable           what outlived SIGKILL

No name is ever used twice, so nothing left over can get in a later job's way.
"""

from __future__ import annotations

import os
import re
from contextlib import suppress

from condor_hooks.kernel import cgroups, files, mounts
from condor_hooks.kernel.cgroups import MB, Cgroup
from condor_hooks.kernel.procfs import Identity
from condor_hooks.service.startd import SlotLimits

BASE = "condor-hooks"
_SLOT = re.compile(r"starter-(\d+)-(\d+)")
_WEIGHT_PER_CPU = 100  # as HTCondor gives
_HEAVIEST = 10_000
# We use two. An HTCondor inside a job asks for all four in one write, and gets all or none.
_CONTROLLERS = {"memory", "cpu", "io", "pids"}
_DELEGATED_FILES = (".", "cgroup.procs", "cgroup.subtree_control", "cgroup.threads")


def hand_over(cgroup: Cgroup, uid: int, names: tuple[str, ...] = _DELEGATED_FILES) -> None:
    for name in names:
        if os.path.exists(cgroup.file(name)):
            os.chown(cgroup.file(name), uid, -1)


def create_with_controllers(cgroup: Cgroup, top: Cgroup) -> Cgroup:
    """Create a cgroup, with its controllers available all the way down."""
    if cgroup.path != top.path:
        parent = create_with_controllers(cgroup.parent, top)
        if parent.version == 1 and parent.path != top.path:
            files.try_write(parent.file("memory.use_hierarchy"), 1)  # off on older kernels
        for controller in _CONTROLLERS - set(parent.enabled()):
            files.try_write(parent.file("cgroup.subtree_control"), f"+{controller}")
        cgroup.create()
    return cgroup


class CgroupTree:
    def __init__(self) -> None:
        self.memory = cgroups.hierarchy("memory")
        cpu = cgroups.hierarchy("cpu")
        joined = cpu and self.memory and cpu.top.path == self.memory.top.path
        self.separate_cpu = None if joined else cpu
        self._tops = [tree.top for tree in (self.memory, self.separate_cpu) if tree]

    def problem(self) -> str:
        """Why no job could be given a memory limit; "" if one could."""
        if not self.memory:
            return "no memory controller is mounted"
        try:
            base = create_with_controllers(self.memory.top.child(BASE), self.memory.top)
            base.memory_limit()
        except OSError as error:
            return files.explain(error)
        return ""

    def slot_cgroups(self, starter: Identity) -> list[Cgroup]:
        """One for each hierarchy, the memory controller's first."""
        return [top.child(f"{BASE}/starter-{starter[0]}-{starter[1]}") for top in self._tops]

    def slots(self) -> set[Identity]:
        """The starters that have a cgroup in any hierarchy."""
        names = (child.name for top in self._tops for child in top.child(BASE).children())
        return {(int(m[1]), int(m[2])) for m in map(_SLOT.fullmatch, names) if m}

    def prepare_slot(self, starter: Identity, limits: SlotLimits, uid: int) -> Cgroup:
        made = [
            create_with_controllers(c, top)
            for c, top in zip(self.slot_cgroups(starter), self._tops)
        ]
        slot = made[0]
        if limits.memory_mb is not None:
            limit = (limits.memory_mb + limits.headroom_mb) * MB
            files.write(slot.limit_file, limit)
            if limits.no_swap:  # The files are missing if the kernel does not count swap.
                files.try_write(slot.file("memory.swap.max"), 0)
                files.try_write(slot.file("memory.memsw.limit_in_bytes"), limit)
        weight = min(limits.cpus * _WEIGHT_PER_CPU, _HEAVIEST)
        files.try_write(
            made[-1].file("cpu.weight" if made[-1].version == 2 else "cpu.shares"), weight
        )
        slot.enable("memory")
        hand_over(slot, uid)
        return slot

    def is_placed(self, pid: int, starter: Identity) -> bool:
        found = self.memory.cgroup_of(pid) if self.memory else None
        slots = self.slot_cgroups(starter)
        return found is not None and mounts.is_within(found.path, slots[0].path)

    def place(self, pid: int, starter: Identity, leaf: str) -> None:
        slot, *others = self.slot_cgroups(starter)
        for cgroup in (slot.child(leaf).create(), *others):
            with suppress(ProcessLookupError):
                cgroup.adopt(pid)

    def quarantine(self) -> list[Cgroup]:
        return [top.child(f"{BASE}/unkillable") for top in self._tops]

    def move_out_of_the_way(self, pid: int) -> None:
        for cgroup, top in zip(self.quarantine(), self._tops):
            with suppress(OSError):  # It has died after all.
                (cgroup if cgroup.exists() else create_with_controllers(cgroup, top)).adopt(pid)
