"""One loop from the job's start to its evidence: take a signal, forward it, reap, look."""

from __future__ import annotations

import posix as os
import select
import time

from condor_hooks.kernel import libc, procfs
from condor_hooks.kernel.signals import signal
from condor_hooks.supervisor import leftovers
from condor_hooks.supervisor.delivery import Delivery
from condor_hooks.supervisor.job import Job, explain_exec_error
from condor_hooks.supervisor.memorywatch import MemoryWatch
from condor_hooks.supervisor.settings import Settings
from condor_hooks.verdict import evidence as facts
from condor_hooks.verdict.evidence import Evidence, Sender

# What a signal to the supervisor means.
STOP = "stop"
CHECKPOINT = "checkpoint"
FOREIGN = "foreign"
NOT_OURS = "not ours"  # the job has had it too, or it concerns us alone

_TICK_S = 10.0
_FOREIGN_GRACE_S = 30.0  # no hard kill follows such a signal, so we set the deadline
_GRACE_LOOKUP_AFTER_S = 2.0
_STUCK_AFTER_S = 3.0
_NEVER_FATAL = (signal.SIGCONT, signal.SIGWINCH, signal.SIGURG)


class Surroundings:
    """What differs between a starter and a terminal. These are a terminal's answers."""

    unwatched_signals: frozenset[int] = frozenset((signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU))

    def meaning_of(self, number: int, sender_pid: int, sender_uid: int) -> str:
        return NOT_OURS if number == signal.SIGCONT else FOREIGN

    def is_gone(self) -> bool:
        return False

    def grace_s(self) -> float:
        return _FOREIGN_GRACE_S

    def on_stop(self, supervision: Supervision) -> None:
        pass

    def on_tick(self, supervision: Supervision) -> None:
        pass


class Supervision:
    def __init__(self, job: Job, settings: Settings, around: Surroundings) -> None:
        self.job = job
        self.memory = None
        if job.pid and job.cgroup and job.cgroup.counts:
            survives_oom = settings.oom_policy == "continue"
            self.memory = MemoryWatch(job.cgroup, job.cgroup.counts, track_processes=survives_oom)
        self._settings = settings
        self._around = around
        self._signals = libc.signalfd(frozenset(signal.valid_signals()) - around.unwatched_signals)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, around.unwatched_signals)
        self._deliveries: dict[int, Delivery] = {}
        self._signalled_at = 0.0
        self._next_advance = 0.0
        self._next_tick = time.monotonic() + _TICK_S
        self._saving = False
        self._ended = not job.pid
        self._senders: dict[int, Sender] = {}
        self._main_oom_cause: str | None = None
        self._strays: tuple[str, ...] = ()
        self._unkillable: tuple[str, ...] = ()
        self._status: int | None = None
        self.stop_signal: int | None = None
        self.starter_has_signalled = False

    @property
    def starter_is_gone(self) -> bool:
        return self._around.is_gone()

    def run(self) -> Evidence:
        while self.job.status is None and not self._must_end_job():
            self.pause(_TICK_S)
        self._let_the_rest_save()
        self._deliveries.clear()
        rest = leftovers.Leftovers(self.job, self.pause)
        if self._must_end_job():
            self._ended = True  # From here on a status would tell of our own SIGKILL.
        elif self._settings.observe_only:
            self._strays = tuple(process.name for process in self.job.processes())
        else:
            self._strays = tuple(p.name for p in rest.ask_to_leave(self._settings.stray_wait_s))
        survivors = rest.kill_all(self._settings.kill_wait_s)
        self._unkillable = tuple(map(leftovers.describe_unkillable, survivors))
        if self.memory and not self._ended:
            self.memory.look(time.monotonic(), at_end=True)  # A leftover may just have been killed.
        self._ended = True
        self._collect_last_reports(bool(survivors))
        return self.evidence()

    def _collect_last_reports(self, init_is_stuck: bool) -> None:
        deadline = time.monotonic() + (0 if init_is_stuck else 5)
        self.job.collect()
        while self.job.reports >= 0 and time.monotonic() < deadline:
            self.pause(0.1)

    def _must_end_job(self) -> bool:
        return self.starter_is_gone or self._oom_ends_job()

    def _oom_ends_job(self) -> bool:
        if not self.memory or self._settings.oom_policy == "continue":
            return False
        return bool(self.memory.ledger.causes - {facts.INNER})

    def _let_the_rest_save(self) -> None:
        """The main process has gone. Those that it was hiding keep the grace period."""
        self._advance(time.monotonic())
        grace = None
        while self._saving and not self._must_end_job():
            waited = time.monotonic() - self._signalled_at
            if grace is None and waited > _GRACE_LOOKUP_AFTER_S:
                grace = self._around.grace_s() if self.starter_has_signalled else _FOREIGN_GRACE_S
            if grace is not None and waited > grace:
                return
            self.pause(0.2)

    def pause(self, seconds: float) -> None:
        """Wait for the next event, at most this long, and deal with all that is due."""
        now = time.monotonic()
        wake = [now + seconds]  # A tick can wait for that.
        poll = select.poll()
        poll.register(self._signals, select.POLLIN)
        if self.job.reports >= 0:
            poll.register(self.job.reports, select.POLLIN)
        memory, memory_fd = None if self._ended else self.memory, -1
        if memory:
            wake.append(memory.next_look)
            if memory.counts and now >= memory.listen_from:
                memory_fd = memory.counts.fd
                poll.register(memory_fd, memory.counts.events)
        if self._deliveries:
            wake.append(self._next_advance)
        ready = dict(poll.poll(max(0.0, min(wake) - now) * 1000))

        if self._signals in ready:
            for received in libc.read_signals(self._signals):
                self._on_signal(*received)
        if self._signals in ready or self.job.reports in ready:
            self.job.collect()
        now = time.monotonic()
        just_ended = self.job.status is not None and self._main_oom_cause is None
        if memory and (memory_fd in ready or just_ended or now >= memory.next_look):
            memory.look(now, on_event=memory_fd in ready, at_end=just_ended)
        if just_ended:
            self._on_main_ended(now)
        if self._deliveries and now >= self._next_advance:
            self._advance(now)
        if now >= self._next_tick:
            self._next_tick = now + _TICK_S
            if not self._ended:
                self._around.on_tick(self)

    def _on_main_ended(self, now: float) -> None:
        self._main_oom_cause = ""
        if self._ended:
            return
        self._status = self.job.status
        if self.memory and self._status == signal.SIGKILL:
            self._main_oom_cause = self.memory.ledger.cause_of_recent_kill(now)

    def _on_signal(self, number: int, code: int, sender_pid: int, sender_uid: int) -> None:
        if number == signal.SIGCHLD or sender_pid == os.getpid():
            return
        if code > 0:
            # From the kernel, as a terminal's Ctrl-C is: the job's process group has had it.
            self._senders[number] = Sender(facts.FROM_OUTSIDE, "the terminal")
            return
        meaning = self._around.meaning_of(number, sender_pid, sender_uid)
        if meaning == NOT_OURS:
            return
        tree = self.job.processes()
        if meaning == FOREIGN:
            own = next((process for process in tree if _is_known_as(process.pid, sender_pid)), None)
            self._senders[number] = _describe(own.pid if own else sender_pid, sender_uid, bool(own))
            if own and own.group == os.getpgrp():
                return  # `kill 0` in a job that shares our process group
        else:
            self.starter_has_signalled = True
        if meaning == CHECKPOINT:  # A job that dies of it was not killed from outside.
            self._senders[number] = Sender(facts.FROM_HTCONDOR, "condor_starter")
        first_stop = meaning == STOP and self.stop_signal is None
        if first_stop:
            self.stop_signal = number
        if self._ended:
            return
        target = "main" if number in _NEVER_FATAL else self._settings.signal_target
        delivery = Delivery(number, target, self.job.pid, stops_job=meaning == STOP)
        self._signalled_at = self._next_advance = time.monotonic()
        delivery.begin(tree, self._signalled_at)
        self._deliveries[number] = delivery
        if first_stop:
            self._around.on_stop(self)

    def _advance(self, now: float) -> None:
        self._saving = False
        if not self._deliveries:
            return
        tree = self.job.processes()
        waited = now - self._signalled_at
        self._next_advance = now + min(0.02 + waited / 20, 1.0)
        for number, delivery in list(self._deliveries.items()):
            self._saving |= delivery.advance(tree, now)
            if not delivery.stops_job and self.job.status is None and waited > _FOREIGN_GRACE_S:
                del self._deliveries[number]  # The job has taken it and carried on.
        if self.stop_signal is not None and waited > _STUCK_AFTER_S:
            self._prepare_for_hard_kill(tree)

    def _prepare_for_hard_kill(self, tree: list[procfs.Process]) -> None:
        """The hard kill takes us too. With something stuck the slot's cgroup will outlive the
        job, so release it while we can; the slot's own limit still binds the job."""
        if self.job.cgroup and any(_cannot_take_signals(process.pid) for process in tree):
            self.job.cgroup.give_back_controllers()

    def evidence(self) -> Evidence:
        e = Evidence(
            stop_signal=self.stop_signal,
            survives_oom=self._settings.oom_policy == "continue",
            main_oom_cause=self._main_oom_cause or "",
            strays=self._strays,
            unkillable=self._unkillable,
            notes=tuple(self._settings.notes),
        )
        if self.job.exec_errno:
            e.start_errno = self.job.exec_errno
            e.start_error = explain_exec_error(self.job.command[0], self.job.exec_errno)
        elif self._status is not None and os.WIFSIGNALED(self._status):
            e.signal = os.WTERMSIG(self._status)
            e.sender = self._senders.get(e.signal)
        elif self._status is not None:
            e.exit_code = os.WEXITSTATUS(self._status)
        if self.memory:
            e.oom_kills = self.memory.ledger.kills
            e.oom_causes = self.memory.ledger.causes
            e.limit_mb = self.memory.cgroup.limit_mb
            e.peak_mb = self.memory.timeline.peak
            e.timeline = str(self.memory.timeline)
            e.tmpfs_mb = self.memory.tmpfs_mb
            if self._oom_ends_job():
                e.signal, e.exit_code, e.sender = int(signal.SIGKILL), None, None
                # When the kernel kills a whole cgroup it counts the first victim twice.
                e.oom_kills = min(e.oom_kills, self.job.killed or e.oom_kills)
            if self._oom_ends_job() or e.main_oom_cause:
                e.oom_victim = self.job.largest_killed[1]
            if e.survives_oom:
                e.oom_victim = self.memory.vanished_victim or e.oom_victim
        return e


def _is_known_as(pid: int, sender_pid: int) -> bool:
    """Some kernels, such as 6.1, name a sender by the PID that it has in its own namespace."""
    return pid == sender_pid or str(sender_pid) in procfs.status(pid).get("NSpid", "").split()


def _cannot_take_signals(pid: int) -> bool:
    return bool(procfs.stuck_thread(pid)) and int(procfs.status(pid).get("ShdPnd", "0"), 16) != 0


def _describe(pid: int, uid: int, in_job: bool) -> Sender:
    process = procfs.process(pid)
    where = f"pid {pid}, " if pid else ""
    description = f"{process.name if process else 'a process'} ({where}{procfs.user_name(uid)})"
    return Sender(facts.FROM_JOB if in_job else facts.FROM_OUTSIDE, description)
