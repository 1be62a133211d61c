"""Watches the kernel, and keeps for each job what bears on its ending."""

from __future__ import annotations

import logging
import signal
from collections.abc import Callable
from typing import TypeVar

from condor_hooks.condor.ads import Value
from condor_hooks.kernel import cgroups, files, mounts, procfs
from condor_hooks.kernel.procfs import is_alive
from condor_hooks.service import senders
from condor_hooks.service.jobs import Jobs, NodeJob
from condor_hooks.service.kernellog import WHOLE_NODE, KernelLog, OomKill
from condor_hooks.service.lineage import Kin, Lineage
from condor_hooks.service.procevents import ProcEvents
from condor_hooks.service.tracing import SignalSent, Tracer
from condor_hooks.supervisor import jobcgroup
from condor_hooks.verdict import evidence as facts

_MOST_SIGNALS = 256
_MOST_VICTIMS = 100_000
_Source = TypeVar("_Source")

log = logging.getLogger(__name__)


def oom_cause(ran_out: str, job: NodeJob) -> str:
    """Whose limit it was, given the folder of the cgroup that ran out."""
    ours = f"{job.slot_cgroup}/{jobcgroup.JOB_PREFIX}{job.tag}"
    if not job.slot_cgroup:
        return ""  # Without a cgroup of ours we cannot tell HTCondor's limit from a parent's.
    if ran_out in (job.slot_cgroup, ours, f"{ours}/{jobcgroup.MAIN}"):
        return facts.OWN
    return facts.PARENT if mounts.is_within(job.slot_cgroup, ran_out) else facts.INNER


class Witness:
    def __init__(self, jobs: Jobs, memory: cgroups.Hierarchy | None) -> None:
        self._jobs = jobs
        self._memory = memory
        self.blind: list[str] = []
        self.events = self._open(ProcEvents, "process events")
        self._tracer = self._open(Tracer, "the senders of signals")
        self._log = self._open(KernelLog, "the kernel log")
        self.lineage = Lineage()
        self._rescan()

    def _open(self, source: Callable[[], _Source], what: str) -> _Source | None:
        try:
            return source()
        except OSError as error:
            log.warning("cannot see %s: %s", what, files.explain(error))
            self.blind.append(f"the node service cannot see {what}")
            return None

    def close(self) -> None:
        for source in (self._tracer, self.events):
            if source:
                source.close()

    def _rescan(self) -> None:
        self.lineage.rescan()
        for job in self._jobs:
            job.members.clear()
            if is_alive(job.supervisor):
                self.enrol(job)

    def enrol(self, job: NodeJob) -> None:
        """From here on, whatever these processes fork is the job's too."""
        supervisor = procfs.process(job.supervisor[0])
        for process in [supervisor, *procfs.descendants(supervisor.pid)] if supervisor else []:
            kin = self.lineage.get(process.pid)
            kin = kin if kin and kin.alive else self.lineage.add(process)
            kin.job = job
            job.members.add(process.pid)

    def follow_processes(self) -> None:
        if self.events:
            self.lineage.take_in(self.events.read())

    def catch_up(self) -> None:
        """Process events are read last, so that everyone named in the others is known by then."""
        sent, last_names = self._tracer.read() if self._tracer else ([], {})
        kills = self._log.read() if self._log else []
        self.follow_processes()
        for pid, name in last_names.items():
            if (kin := self.lineage.get(pid)) and kin.pid == pid:
                kin.name = name
        for one in sent:
            self._note_signal(one)
        for kill in kills:
            self._note_kill(kill)
        self.lineage.forget_the_long_gone()

    def repair(self) -> None:
        """Call it before acting on a job's members, which lost events would make wrong."""
        self.follow_processes()
        if self.lineage.needs_rescan or not self.events:
            self.catch_up()
            self._rescan()

    def _note_signal(self, sent: SignalSent) -> None:
        target = self.lineage.get(sent.target)
        if not target or not (job := target.job):
            return
        sender = None
        if sent.sender is not None:
            sender = self.lineage.get(sent.sender) or Kin(sent.sender, None)
            if sender.pid == job.supervisor[0]:
                return  # passed on by the supervisor, whose own sender we have noted
            if sender.job is not job:
                sender.refresh()
                if senders.origin(sender, job) == facts.FROM_OOM_DAEMON:
                    job.oom_daemon = job.oom_daemon or sender
        key = (target.pid, sent.number)
        matters = not job.main or target.pid in (job.main, job.init, job.supervisor[0])
        first_kill_counts = sent.number == signal.SIGKILL and key in job.signals
        room = len(job.signals) < _MOST_SIGNALS or bool(job.main)
        if matters and room and not first_kill_counts:
            if sender and sender is not job.signals.get(key, (0, None))[1]:
                senders.remember(sender)
            job.signals[key] = sent.at, sender

    def _note_kill(self, kill: OomKill) -> None:
        victim = self.lineage.get(kill.pid)
        if not victim or not (job := victim.job):
            return
        cause = ""
        if kill.domain == WHOLE_NODE:
            cause = facts.NODE
        elif kill.domain and self._memory and (ran_out := self._memory.locate(kill.domain)):
            cause = oom_cause(ran_out.path, job)
        if cause:
            job.oom_causes.add(cause)
        if len(job.oom_victims) < _MOST_VICTIMS or victim.pid == job.main:
            job.oom_victims[victim.pid] = cause or job.oom_victims.get(victim.pid, "")
        job.first_victim = job.first_victim or kill.name

    def has_seen_in(self, job: NodeJob, pid: int) -> bool:
        """On a crowded node a job can be killed, and gone from the lineage, before its supervisor
        gets to name it."""
        kin = self.lineage.get(pid)
        signalled = any(target == pid for target, _ in job.signals)
        return bool(kin and kin.job is job) or signalled or pid in job.oom_victims

    def killed_child(self, job: NodeJob) -> int:
        """The main process, where the supervisor's PID for it meant nothing once it had died, as
        in the starter's PID namespace; 0 if no child of the supervisor was killed."""
        killed = (self.lineage.get(pid) for pid in (*(p for p, _ in job.signals), *job.oom_victims))
        children = (k for k in killed if k and k.parent and k.parent.pid == job.supervisor[0])
        return next((kin.pid for kin in children if not kin.alive), 0)

    @property
    def reads_kernel_log(self) -> bool:
        return self._log is not None

    def testimony(self, job: NodeJob, number: int | None) -> dict[str, Value]:
        """What we know of a job that the signal `number` ended. Call `catch_up` first."""
        # A sender that was exiting during that call has left its name in the trace only since.
        self.catch_up()
        told: dict[str, Value] = {
            "Escaped": job.escaped,
            "OomKills": len(job.oom_victims),
            "OomCauses": " ".join(sorted(job.oom_causes)),
            "OomVictim": job.first_victim,
            "MainOomCause": job.oom_victims.get(job.main, ""),
        }
        if job.oom_daemon:
            told["OomDaemon"] = senders.describe(job.oom_daemon, job)
        keys = ((pid, number or 0) for pid in (job.main, job.init, job.supervisor[0]))
        seen = sorted((job.signals[key] for key in keys if key in job.signals), key=lambda s: s[0])
        if seen:
            # The first SIGKILL is the one that killed. Any other signal may have been survived.
            sender = seen[0 if number == signal.SIGKILL else -1][1]
            told.update(Origin=senders.origin(sender, job), Sender=senders.describe(sender, job))
        gaps = list(self.blind)
        if job.was_unwatched and not seen and not job.oom_victims:
            gaps.append("the node service was down for part of the run")
        if gaps:
            told["Blind"] = "; ".join(gaps)
        return told
