"""Making the job's own cgroup, inside one that was delegated to us.

protocol/cgroupnames.py shows the layout.
"""

from __future__ import annotations

import os

from condor_hooks.kernel import cgroups, files, oomcounts
from condor_hooks.kernel.cgroups import MB, Cgroup
from condor_hooks.protocol.cgroupnames import (
    JOB_PREFIX,
    MAIN,
    SUPERVISOR_PREFIX,
    is_starters_scope,
)


class NoCgroup(Exception):
    """Why the job gets no cgroup of its own."""


def _writable(cgroup: Cgroup) -> bool:
    return all(
        os.access(cgroup.file(name), os.W_OK)
        for name in (".", "cgroup.procs", "cgroup.subtree_control")
    )


def find_delegated(under_starter: bool, slot_name: str = "") -> tuple[Cgroup, bool]:
    """The cgroup to nest in, and whether we are in it and must first move out.

    With `slot_name`, a container's runtime may share the cgroup that the starter made for it.
    """
    tree = cgroups.hierarchy("memory")
    if tree is None:
        raise NoCgroup("no memory controller is mounted")
    if tree.top.version == 1:
        raise NoCgroup("cgroup v1 cannot be delegated")
    ours = tree.cgroup_of(os.getpid())
    # A cgroup that others are in was not made for this job, even if we could write to it.
    is_alone = ours and ours.pids() == [os.getpid()]
    is_slots = ours and (is_alone or (slot_name and f"_{slot_name}." in ours.name))
    if ours and is_slots and under_starter and is_starters_scope(ours) and _writable(ours.parent):
        return ours.parent, False
    if ours and is_alone and _writable(ours):
        return ours, True
    raise NoCgroup("no cgroup was delegated")


def blocked_slot(base: str, slot_name: str) -> Cgroup | None:
    """The slot's cgroup, if what an earlier job left there kept the starter from using it.

    That takes an unkillable process and a supervisor killed before `release`. A starter that puts
    jobs straight into the slot's cgroup then fails to, and starts the job with no limit.
    """
    tree = cgroups.hierarchy("memory") if base else None
    ours = tree and tree.cgroup_of(os.getpid())
    if not tree or not ours:
        return None
    for slot in tree.top.child(base).children() + ours.parent.child(base).children():
        leftovers = any(child.name.startswith(JOB_PREFIX) for child in slot.children())
        if slot.name.endswith(f"_{slot_name}") and leftovers and slot.enabled():
            return slot
    return None


class JobCgroup:
    def __init__(
        self,
        slot: Cgroup,
        limit_mb: int | None,
        kill_together: bool = True,
        move_out: bool = False,
        slot_is_ours: bool = True,
    ) -> None:
        """Create the cgroups. `slot_is_ours` says that only this job can fill the slot's limit."""
        self.slot = slot
        self.limit_mb = limit_mb
        self.slot_is_ours = slot_is_ours
        self._has_moved_out = move_out
        # In the starter's PID namespace every wrapper is PID 1, so the PID alone will not do.
        self.tag = os.getpid() if os.getpid() > 1 else int.from_bytes(os.urandom(4), "big")
        self.job = slot.child(f"{JOB_PREFIX}{self.tag}")
        self.main = self.job.child(MAIN)
        try:
            if move_out:
                # A v2 cgroup cannot both hold processes and give its children a controller.
                slot.child(f"{SUPERVISOR_PREFIX}{self.tag}").create().adopt(0)
                slot.enable("memory")
            self.job.create().enable("memory")
            self.main.create()
            for cgroup in (self.job, self.main):
                if limit_mb is not None:
                    files.write(cgroup.limit_file, limit_mb * MB)
                if kill_together and cgroup.version == 2:
                    files.write(cgroup.file("memory.oom.group"), 1)
            self.counts = oomcounts.open_counts(self.main)
        except OSError as error:
            self.release()
            raise NoCgroup(files.explain(error)) from None

    def has_kills_in_slot(self) -> bool:
        """HTCondor's own OOM check reads this count, which can include an earlier job's."""
        counters = self.slot.file("memory.events")
        if self.slot.version == 1:
            counters = self.main.file("memory.oom_control")
        try:
            return files.read_counters(counters).get("oom_kill", 0) > 0
        except OSError:
            return False

    def has_run_out(self) -> bool:
        """Whether the job's own limit has been the cause of an OOM."""
        try:
            return self.counts.read()["own"] > self.counts.at_opening["own"]
        except OSError:
            return False

    def release(self) -> None:
        self.job.remove()
        self.give_back_controllers()

    def give_back_controllers(self) -> None:
        """Leave the slot's cgroup usable for the next job, even if something in it cannot die."""
        if self._has_moved_out:
            self.slot.disable_all()


def nest(
    headroom_mb: int, kill_together: bool, under_starter: bool, slot_name: str = ""
) -> JobCgroup:
    """Give the job the slot's limit less our headroom, which is what the site's policy set."""
    slot, move_out = find_delegated(under_starter, slot_name)
    try:
        slot_limit = slot.memory_limit()
        taken = slot.memory_use().unreclaimable
    except OSError as error:
        raise NoCgroup(files.explain(error)) from None
    limit_mb = None if slot_limit is None else slot_limit // MB - headroom_mb
    if limit_mb is not None and limit_mb <= 0:
        raise NoCgroup("the slot's limit leaves no room for the supervisor")
    has_no_leftovers = taken < max(headroom_mb, 1) * MB * 3 // 4
    return JobCgroup(slot, limit_mb, kill_together, move_out, slot_is_ours=has_no_leftovers)
