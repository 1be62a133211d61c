"""The inputs of `decide`: what each observer saw of one run, and what the site and the job want.

None always means that something is unknown or did not happen, never zero.
"""

from __future__ import annotations

from typing import NamedTuple

from condor_hooks.verdict.conditions import Condition
from condor_hooks.verdict.gpu_errors import GpuError
from condor_hooks.verdict.words import OomLimit, OomPolicy, Origin


class Sender(NamedTuple):
    origin: Origin
    description: str


class LostProcess(NamedTuple):
    """A process other than the main one that died of a fault or of a signal from outside."""

    name: str
    signal: int
    sender: Sender | None = None  # None for a fault


class StopReport(NamedTuple):
    """What the shadow and the startd said when the starter asked the job to stop."""

    hold_code: int | None = None  # These two are set only by a policy that the shadow evaluates.
    is_removed: bool = False
    is_past_allowed_duration: bool = False
    schedd_has_asked: bool | None = None  # False if it was the startd's own decision
    is_draining: bool = False
    has_successor: bool = False  # Another claim waits for the slot.


class MemoryReport(NamedTuple):
    """From the counters of the job's cgroup."""

    tmpfs_mb: int = 0  # when the kernel killed
    oom_kills: int = 0
    oom_limits: frozenset[OomLimit] = frozenset()
    # The limit behind a kill that was counted in the seconds before the main process ended.
    recent_oom_limit: OomLimit | None = None
    slot_has_oom_kills: bool = False  # An earlier job in the slot can have left these.
    vanished_process: str = ""  # the largest that had gone when a kill was counted


class Usage(NamedTuple):
    """What the samples of the job add up to."""

    sampled_at: float | None = None
    sampled_s: float = 0.0
    timeline: str = ""
    swap_mb: int = 0  # the most; the timeline includes it
    conditions: tuple[Condition, ...] = ()
    busy_threads: int | None = None  # the median over time
    allowed_cpus: int | None = None  # by the affinity of the busy ones


class LastLimits(NamedTuple):
    """Of a main process that has failed, read before it was reaped. Sizes are in bytes."""

    cpu_s: int | None = None
    hard_cpu_s: int | None = None
    file_size: int | None = None
    address_space: int | None = None
    stack: int | None = None
    used_cpu_ms: int | None = None
    used_cpu_with_children_ms: int | None = None


class SupervisorReport(NamedTuple):
    is_running: bool = False
    refusal: str = ""  # why the supervisor would not start the job on this node
    exec_errno: int = 0
    exec_error: str = ""
    wait_status: int | None = None  # of the main process
    sender: Sender | None = None  # It sent the supervisor the signal that the job then died of.
    stop_signal: int | None = None  # The starter sent it to stop the job.
    starter_has_signalled: bool = False  # to stop the job, or to ask for a checkpoint
    is_pid_1: bool = False  # in the starter's PID namespace
    memory: MemoryReport | None = None
    was_told_of_oom_daemon: bool = False  # by the service
    stopped_after_s: float | None = None  # from the stop signal to the end of the last process
    trapping_script: str = ""  # It had kept the stop signal from its children for all its grace.
    limits: LastLimits = LastLimits()
    sigkills_reaped: int = 0
    largest_sigkilled: str = ""
    strays: tuple[str, ...] | None = None
    unkillable: tuple[str, ...] | None = None


class ServiceReport(NamedTuple):
    """From the kernel's log and its trace of signals, which only root can read."""

    error: str = ""  # why the service could not be asked
    blind_spots: str = ""
    sender: Sender | None = None  # of the signal that ended the main process
    oom_daemon: Sender | None = None  # It signalled a process of the job, which then ended.
    saw_every_process: bool = False
    has_lost_evidence: bool = False  # The kernel has dropped what may be a process's fate.
    lost: tuple[LostProcess, ...] = ()  # the first few of each kind
    lost_count: int = 0
    startd_is_shutting_down: bool = False
    oom_was_confined: bool = False  # to a cpuset or to some NUMA nodes
    oom_kills: int = 0
    oom_limits: frozenset[OomLimit] = frozenset()
    lacks_oom_limit: bool = False  # The kernel's rate limit has dropped the line that names one.
    first_oom_victim: str = ""
    main_is_oom_victim: bool | None = None
    main_oom_limit: OomLimit | None = None
    stack_was_full: bool = False
    escaped: int | None = None
    gpu_error: GpuError | None = None
    outside_signal: int | None = None  # It has lately asked the main process to end.
    outside_sender: Sender | None = None

    @property
    def may_have_missed_a_death(self) -> bool:
        return bool(self.error or self.blind_spots or self.has_lost_evidence)


class Slot(NamedTuple):
    memory_mb: int | None = None
    limit_mb: int | None = None  # of the job's cgroup
    disk_mb: int | None = None  # that the job has asked for
    cpus: int | None = None
    microarch: str = ""
    room_mb: int = 0  # that a carried supervisor has added to the request, beyond `memory_mb`


class PoolReport(NamedTuple):
    """The collector's word on a job that is to run again."""

    lacks_slot_of_mb: int | None = None
    other_nodes: frozenset[str] | None = None  # a few of those that have a slot as large as this


class Observations(NamedTuple):
    supervisor: SupervisorReport | None = None  # None if it was killed together with the job
    service: ServiceReport | None = None  # None on a node without the service
    usage: Usage = Usage()
    slot: Slot = Slot()
    stop: StopReport | None = None
    pool: PoolReport | None = None
    hint: str = ""  # the word for the end of its stderr
    stack_was_full: bool = False  # by the kernel's log, where the supervisor may read that


class Policy(NamedTuple):
    on_oom: OomPolicy = OomPolicy.HOLD
    requeue_on_kill: bool = False
    observe_only: bool = False
    has_queue: bool = True  # False under `condor-hooks run`
    starter_holds_any_oom: bool = False  # even during a vacate, so no requeue can follow one
    # The wait status with which the job announces a checkpoint, and whether it must be asked first.
    checkpoint_status: int | None = None
    checkpoint_needs_signal: bool = False
    notes: tuple[str, ...] = ()  # on settings that could not be used
    retry_memory_up_to_mb: int = 0  # 0 unless the submit node would run the job again with more
    avoids_nodes: bool = False
    parallel_node: int | None = None
    has_memory_steps: bool = False  # by retry_request_memory, which the schedd takes without a hold
