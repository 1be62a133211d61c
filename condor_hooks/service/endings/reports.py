"""The service's observations on one job. Job ads are public, so: program names, never arguments."""

from __future__ import annotations

import threading
from functools import lru_cache
from signal import SIGHUP, SIGINT, SIGKILL, SIGQUIT, SIGTERM

from condor_hooks.kernel import cgroups, mounts, procfs
from condor_hooks.protocol.cgroupnames import JOB_PREFIX, MAIN
from condor_hooks.service.endings.node_health import SHORTAGE
from condor_hooks.service.slots.gpus import Gpus
from condor_hooks.service.slots.jobs import JobRecord
from condor_hooks.service.watching.kernellog import SOME_NUMA_NODES, WHOLE_NODE
from condor_hooks.service.watching.kernelwatch import KernelWatch
from condor_hooks.service.watching.processtable import ProcessRecord, origin, received
from condor_hooks.verdict.observations import LostProcess, Sender, ServiceReport
from condor_hooks.verdict.words import OomLimit, Origin

_SHOWN_PARENTS = 4
_NAME_DEADLINE_S = 0.3


@lru_cache(maxsize=1024)
def _look_up_user(uid: int) -> list[str]:
    """In a thread, since a directory server may hang. The list gets the name once that is known."""
    found: list[str] = []
    asker = threading.Thread(target=lambda: found.append(procfs.user_name(uid)), daemon=True)
    asker.start()
    asker.join(_NAME_DEADLINE_S)
    return found


def _user_name(uid: int) -> str:
    return next(iter(_look_up_user(uid)), f"uid {uid}")


def describe(sender: ProcessRecord | None, is_in_job: bool = False) -> str:
    """As in "nightly-tidy (pid 812, root, in cron.service, under sh, cron)"."""
    if sender is None:
        return "the kernel"
    details = [f"pid {sender.pid}"]
    if sender.uid is not None:
        details.append(_user_name(sender.uid))
    if not is_in_job:
        # Whatever PID 1 starts is in a unit of its own, so PID 1's unit tells nothing.
        parents = [record for record in sender.ancestors() if record.pid != 1]
        unit = next((record.unit for record in (sender, *parents) if record.unit), "")
        if unit not in ("", "init.scope"):
            details.append(f"in {unit}")
        if names := list(dict.fromkeys(record.name for record in parents))[:_SHOWN_PARENTS]:
            details.append(f"under {', '.join(names)}")
    return f"{sender.name or 'a process'} ({', '.join(details)})"


def _as_sender(sender: ProcessRecord | None, target: ProcessRecord) -> Sender:
    whence = origin(sender, target)
    return Sender(whence, describe(sender, is_in_job=whence is Origin.JOB))


def whose_limit(ran_out: str, job: JobRecord) -> OomLimit | None:
    """`ran_out` is the folder of a cgroup."""
    if not job.slot_cgroup:
        return None  # Without a cgroup of ours we cannot tell HTCondor's limit from a parent's.
    ours = f"{job.slot_cgroup}/{JOB_PREFIX}{job.tag}"
    if ran_out in (job.slot_cgroup, ours, f"{ours}/{MAIN}"):
        return OomLimit.OWN
    return OomLimit.PARENT if mounts.is_within(job.slot_cgroup, ran_out) else OomLimit.INNER


class Reports:
    def __init__(
        self, watch: KernelWatch, memory: cgroups.Hierarchy | None, gpus: Gpus | None = None
    ) -> None:
        self._watch = watch
        self._memory = memory
        self._gpus = gpus

    def _limit(self, domain: str | None, job: JobRecord) -> OomLimit | None:
        if domain in (WHOLE_NODE, SOME_NUMA_NODES):
            return OomLimit.NODE
        ran_out = self._memory.locate(domain) if domain and self._memory else None
        return whose_limit(ran_out.path, job) if ran_out else None

    def _killer(self, job: JobRecord, number: int) -> Sender | None:
        pids = (job.main, job.init, job.supervisor[0])
        records = (self._watch.table.find(job.family, pid) for pid in pids)
        hit = [record for record in records if record and number in record.signals]
        # The first SIGKILL is the one that killed. Any other signal may have been survived.
        pick = min if number == SIGKILL else max
        target = pick(hit, key=lambda record: record.signals[number].at, default=None)
        return _as_sender(target.signals[number].sender, target) if target else None

    def _asked_to_end(self, job: JobRecord) -> tuple[int | None, Sender | None]:
        """The signal and the outsider, if the main process may have caught one and then exited."""
        main = self._watch.table.find(job.family, job.main)
        for number in SIGTERM, SIGINT, SIGHUP:
            if main and (last := received(main, number)) and last.can_explain_an_exit:
                sender = _as_sender(last.sender, main)
                if sender.origin in (Origin.OUTSIDE, Origin.OOM_DAEMON):
                    return number.value, sender
        return None, None

    def _lost(self, job: JobRecord) -> tuple[tuple[LostProcess, ...], int]:
        pids = {job.main, job.init, job.supervisor[0]}
        left_out = (self._watch.table.find(job.family, pid) for pid in pids)
        lost = (
            LostProcess(
                one.name or "a process",
                one.lost_to,
                _as_sender(one.killer, one) if one.killer else None,
            )
            for one in job.family.lost
            if one.pid not in pids
        )
        return tuple(lost), job.family.lost_count - sum(
            1 for one in left_out if one and one.lost_to
        )

    def _startd_is_shutting_down(self, job: JobRecord) -> bool:
        supervisor = job.family.oldest.get(job.family.root)
        startd = supervisor.parent.parent if supervisor and supervisor.parent else None
        return startd is not None and not {SIGTERM, SIGQUIT}.isdisjoint(startd.signals)

    def harm_to(self, job: JobRecord) -> str:
        """What the node, as against any job or the job's own user, has done to this job."""
        family = job.family
        limits = {self._limit(domain, job) for domain in family.oom_domains}
        if family.oom_daemon or limits & {OomLimit.NODE, OomLimit.PARENT}:
            return SHORTAGE
        for killer in (record.killer for record in family.lost):
            if killer and not killer.family and killer.uid not in (None, job.uid):
                return f"killed by {killer.name or 'a process'}"
        return ""

    def on(self, job: JobRecord, number: int | None) -> ServiceReport:
        """`number` is the signal that ended the main process."""
        self._watch.catch_up_for_report()
        family, victims = job.family, job.family.oom_victims
        sender = self._killer(job, number) if number else None
        blind_spots = list(self._watch.blind_spots)
        if job.was_unwatched and not sender and not victims:
            blind_spots.append("the node service was down for part of the run")
        main_kill, daemon = victims.get(job.main), family.oom_daemon
        would_know = self._watch.reads_kernel_log and job.main and sender
        limits = (self._limit(domain, job) for domain in family.oom_domains)
        lost, lost_count = self._lost(job) if job.main else ((), 0)
        outside_signal, outside_sender = self._asked_to_end(job)
        return ServiceReport(
            blind_spots="; ".join(blind_spots),
            sender=sender,
            outside_signal=outside_signal,
            outside_sender=outside_sender,
            oom_daemon=Sender(Origin.OOM_DAEMON, describe(daemon)) if daemon else None,
            saw_every_process=not (self._watch.blind_spots or family.has_gaps or not job.main),
            has_lost_evidence=family.has_lost_evidence,
            lost=lost,
            lost_count=lost_count,
            startd_is_shutting_down=self._startd_is_shutting_down(job),
            oom_was_confined=SOME_NUMA_NODES in family.oom_domains,
            oom_kills=len(victims),
            oom_limits=frozenset(filter(None, limits)),
            lacks_oom_limit=family.lacks_oom_domain,
            first_oom_victim=next((kill.name for kill in victims.values()), ""),
            main_is_oom_victim=True if main_kill else False if would_know else None,
            main_oom_limit=self._limit(main_kill.domain, job) if main_kill else None,
            stack_was_full=family.stack_was_full,
            escaped=job.escaped,
            gpu_error=self._gpus.error_of(job) if self._gpus else None,
        )
