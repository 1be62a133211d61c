"""The job's own cgroup, inside one that was delegated to us.

    slot                 HTCondor's or the node service's: the job's limit plus our headroom
      supervisor-PID     us and the init (on HTCondor 25 we stay in its .scope)
      job-PID            the job's limit
        main             the same limit again; the job starts here

`main` is there for pilots, which make their cgroups beside their own and must stay under the
limit. It repeats the limit for programs, such as the JVM, that read only their own cgroup.
The PID in the names keeps an earlier job's leftovers from lending us their counts.
"""

from __future__ import annotations

import posix as os

from condor_hooks.kernel import cgroups, files, oomcounts
from condor_hooks.kernel.cgroups import MB, Cgroup

JOB_PREFIX = "job-"
SUPERVISOR_PREFIX = "supervisor-"
MAIN = "main"


class NoCgroup(Exception):
    """Why the job gets no cgroup of its own."""


def _writable(cgroup: Cgroup) -> bool:
    return all(
        os.access(cgroup.file(name), os.W_OK)
        for name in (".", "cgroup.procs", "cgroup.subtree_control")
    )


def is_starters_scope(cgroup: Cgroup) -> bool:
    """Newer starters put the job in NAME.scope, and delegate the NAME.slice around it."""
    stem, _, suffix = cgroup.name.rpartition(".")
    return suffix == "scope" and cgroup.parent.name == f"{stem}.slice"


def find_delegated(under_starter: bool) -> tuple[Cgroup, bool]:
    """The cgroup to nest in, and whether we are in it and must first move out."""
    tree = cgroups.hierarchy("memory")
    if tree is None:
        raise NoCgroup("no memory controller is mounted")
    if tree.top.version == 1:
        raise NoCgroup("cgroup v1 cannot be delegated")
    ours = tree.cgroup_of(os.getpid())
    # A cgroup that others are in was not made for this job, even if we could write to it.
    if ours and ours.pids() == [os.getpid()]:
        if under_starter and is_starters_scope(ours) and _writable(ours.parent):
            return ours.parent, False
        if _writable(ours):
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
    def __init__(self, slot: Cgroup, move_out: bool) -> None:
        self.slot = slot
        # In the starter's PID namespace every wrapper is PID 1, so the PID alone will not do.
        self.tag = tag = os.getpid() if os.getpid() > 1 else int.from_bytes(os.urandom(4), "big")
        self.job = slot.child(f"{JOB_PREFIX}{tag}")
        self.main = self.job.child(MAIN)
        self._shelter = slot.child(f"{SUPERVISOR_PREFIX}{tag}") if move_out else None
        self.limit_mb: int | None = None
        self.slot_is_ours = True
        self.counts: oomcounts.Counts | None = None

    def build(self, limit_mb: int | None, kill_together: bool) -> None:
        self.limit_mb = limit_mb
        try:
            if self._shelter:
                # A v2 cgroup cannot both hold processes and give its children a controller.
                self._shelter.create().adopt(0)
                self.slot.enable("memory")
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

    def release(self) -> None:
        self.job.remove()
        self.give_back_controllers()

    def give_back_controllers(self) -> None:
        """Leave the slot's cgroup usable for the next job, even if something in it cannot die."""
        if self._shelter:
            self.slot.disable_all()


def nest(slot: Cgroup, move_out: bool, headroom_mb: int, kill_together: bool) -> JobCgroup:
    """Give the job the slot's limit less our headroom, which is what the site's policy set."""
    try:
        slot_limit = slot.memory_limit()
        taken, _ = slot.memory_use()
    except OSError as error:
        raise NoCgroup(files.explain(error)) from None
    limit_mb = None if slot_limit is None else slot_limit // MB - headroom_mb
    if limit_mb is not None and limit_mb <= 0:
        raise NoCgroup("the slot's limit leaves no room for the supervisor")
    cgroup = JobCgroup(slot, move_out)
    cgroup.slot_is_ours = taken < max(headroom_mb, 1) * MB * 3 // 4
    cgroup.build(limit_mb, kill_together)
    return cgroup
