"""The loop from the job's start to its end: take a signal, forward it, reap, count OOM kills.

Nothing here waits for another program. It tells its caller of events, and calls nobody back.
"""

from __future__ import annotations

import os
import select
import signal
import time
from collections.abc import Iterator
from enum import Enum, auto
from typing import NamedTuple

from condor_hooks.isolation.job import Job, explain_exec_error
from condor_hooks.kernel import libc, procfs
from condor_hooks.protocol import requests
from condor_hooks.protocol.settings import Settings, SignalTarget
from condor_hooks.supervisor import leftovers
from condor_hooks.supervisor.forwarding import Forwarding
from condor_hooks.supervisor.oomwatch import OomWatch
from condor_hooks.supervisor.parents import Meaning, Parent
from condor_hooks.verdict.findings import oom_ends_job
from condor_hooks.verdict.observations import Sender, SupervisorReport
from condor_hooks.verdict.words import OomPolicy, Origin

_TICK_S = 10.0
_FOREIGN_GRACE_S = 30.0  # No hard kill follows such a signal, so we set the deadline.
_GRACE_LOOKUP_AFTER_S = 2.0
_STUCK_AFTER_S = 3.0
_NEVER_FATAL = (signal.SIGCONT, signal.SIGWINCH, signal.SIGURG)


class Event(Enum):
    TICK = auto()
    STOP_REQUESTED = auto()
    PROCESS_LOST = auto()


class _Signaller(NamedTuple):
    origin: Origin
    name: str
    pid: int = 0
    uid: int | None = None

    def as_sender(self) -> Sender:
        """A user's name can take a call to a directory server, so it is looked up this late."""
        if self.uid is None:
            return Sender(self.origin, self.name)
        pid = f"pid {self.pid}, " if self.pid else ""
        return Sender(self.origin, f"{self.name} ({pid}{procfs.user_name(self.uid)})")


class Supervision:
    def __init__(self, job: Job, settings: Settings, parent: Parent) -> None:
        self._job = job
        self._settings = settings
        self._parent = parent
        survives_oom = settings.oom_policy is OomPolicy.CONTINUE
        self._memory = OomWatch(job.cgroup, survives_oom) if job.cgroup else None
        self._signals = libc.signalfd(signal.valid_signals() - parent.unwatched_signals)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, parent.unwatched_signals)
        self._events: list[Event] = []
        self._next_tick = time.monotonic() + _TICK_S

        self._forwardings: dict[int, Forwarding] = {}
        self._signalled_at = 0.0
        self._next_advance = 0.0
        self._someone_is_saving = False
        self._senders: dict[int, _Signaller] = {}  # by signal
        self._stop_signal: int | None = None
        self._stopped_at = 0.0
        self._stopped_after_s: float | None = None
        self._starter_has_signalled = False
        self._trapping_script = ""

        self._was_told_of_oom_daemon = False
        self._is_killing = False
        self._wait_status: int | None = None
        self._strays: tuple[str, ...] | None = None
        self._unkillable: tuple[str, ...] | None = None

    def follow_job(self) -> Iterator[Event]:
        """Ends when none of the job's processes is left, or only unkillable ones."""
        while self._job.status is None and not self._must_kill_job():
            self._pause(_TICK_S)
            yield from self._take_events()
        # If a shell dies first, its children still get the rest of the grace period to save.
        self._advance_forwarding(time.monotonic())
        while self._someone_is_saving and self._may_wait_for_savers():
            self._pause(0.2)
            yield from self._take_events()
        self._forwardings.clear()
        if self._stop_signal is not None and not self._someone_is_saving:
            self._stopped_after_s = time.monotonic() - self._stopped_at
            self._trapping_script = ""  # It has made it after all.
        self._end_leftovers()

    def _take_events(self) -> list[Event]:
        events, self._events = self._events, []
        return events

    def _must_kill_job(self) -> bool:
        limits = self._memory.ledger.limits if self._memory else frozenset()
        is_over = oom_ends_job(limits, self._was_told_of_oom_daemon, self._settings.oom_policy)
        return is_over or self._parent.is_gone()

    def _may_wait_for_savers(self) -> bool:
        """A job that has exited unasked is finished, and a vacate would make it run again."""
        has_finished = self._stop_signal is None and os.WIFEXITED(self._job.status or 0)
        if has_finished and self._parent.can_evict:
            return False
        return not self._must_kill_job() and not self._grace_is_over()

    def _grace_is_over(self) -> bool:
        waited = time.monotonic() - self._signalled_at
        if waited < _GRACE_LOOKUP_AFTER_S:
            return False
        grace = self._parent.grace_s() if self._starter_has_signalled else _FOREIGN_GRACE_S
        return grace is not None and waited > grace

    def _end_leftovers(self) -> None:
        rest = leftovers.Leftovers(self._job, self._pause)
        if self._must_kill_job():
            self._is_killing = True
        elif self._settings.observe_only:
            self._strays = tuple(process.name for process in self._job.processes())
        else:
            self._strays = tuple(p.name for p in rest.ask_to_leave(self._settings.stray_wait_s))
        survivors = rest.kill_all(self._settings.kill_wait_s)
        self._unkillable = tuple(map(leftovers.describe_unkillable, survivors))
        if self._memory and not self._is_killing:
            self._memory.look(time.monotonic(), must_count=True)  # for an OOM kill of a leftover
        self._is_killing = True
        # The init's last messages can name an OOM's victim. It sends none while it is stuck.
        deadline = time.monotonic() + (0 if survivors else 5)
        self._job.collect()
        while self._job.messages >= 0 and time.monotonic() < deadline:
            self._pause(0.1)

    def _pause(self, seconds: float) -> None:
        """Wait for the next event, at most this long, and deal with all that is due."""
        job, memory = self._job, None if self._is_killing else self._memory
        now = time.monotonic()
        wake = min(now + seconds, self._next_advance) if self._forwardings else now + seconds
        poll = select.poll()
        for fd in self._signals, job.messages:
            if fd >= 0:
                poll.register(fd, select.POLLIN)
        if memory:
            wake = min(wake, memory.prepare_poll(poll, now))
        ready = dict(poll.poll(max(0.0, wake - now) * 1000))

        if self._signals in ready:
            for received in libc.read_signals(self._signals):
                self._on_signal(received)
        if self._signals in ready or job.messages in ready:
            job.collect()
        now = time.monotonic()
        # Once we have begun to kill, a status would only tell of our own SIGKILL.
        if job.status is not None and self._wait_status is None and not self._is_killing:
            self._wait_status = job.status
            if memory:
                memory.note_end_of_main_process(now)
        elif memory:
            memory.look_if_due(ready, now)
        if self._forwardings and now >= self._next_advance:
            self._advance_forwarding(now)
        if now >= self._next_tick:
            self._next_tick = now + _TICK_S
            self._events.append(Event.TICK)

    def _on_signal(self, received: libc.SignalInfo) -> None:
        number = received.number
        if number == signal.SIGCHLD or received.sender_pid == os.getpid():
            return
        if number in requests.NOTICES and received.sender_uid == 0:
            if number == requests.LOST_PROCESS_SIGNAL:
                self._events.append(Event.PROCESS_LOST)
            elif not self._settings.observe_only and self._job.status is None:
                self._was_told_of_oom_daemon = True
            return
        if received.code > 0:
            # The kernel sent it, as for a terminal's Ctrl-C. The job's process group has had it.
            self._senders[number] = _Signaller(Origin.OUTSIDE, "the terminal")
            return
        meaning = self._parent.meaning_of(received)
        if meaning is Meaning.NOT_TO_FORWARD:
            return
        tree = self._job.processes()
        if meaning is Meaning.FOREIGN:
            own = next((p for p in tree if _is_known_as(p.pid, received.sender_pid)), None)
            self._senders[number] = _identify(received, own)
            # PID 1 is told a sender's PID only from inside its namespace, even one that has gone.
            if own or (os.getpid() == 1 and received.sender_pid):
                return  # A `kill 0` has reached the job too, and a `kill $PPID` was not for it.
        else:
            self._starter_has_signalled = True
        if meaning is Meaning.CHECKPOINT:  # A job that dies of it was not killed from outside.
            self._senders[number] = _Signaller(Origin.HTCONDOR, "condor_starter")
        if meaning is Meaning.STOP and self._stop_signal is None:
            self._stop_signal, self._stopped_at = number, time.monotonic()
            self._job.collect()
            if self._job.status is None:  # Otherwise the job has ended by itself just before.
                self._events.append(Event.STOP_REQUESTED)
        if not self._is_killing:
            target = SignalTarget.MAIN if number in _NEVER_FATAL else self._settings.signal_target
            forwarding = Forwarding(
                number, target, self._job.pid, stops_job=meaning is Meaning.STOP
            )
            self._signalled_at = self._next_advance = time.monotonic()
            forwarding.begin(tree)
            self._forwardings[number] = forwarding

    def _advance_forwarding(self, now: float) -> None:
        self._someone_is_saving = False
        if not self._forwardings:
            return
        job, waited = self._job, now - self._signalled_at
        tree = job.processes()
        self._next_advance = now + min(0.02 + waited / 20, 1.0)
        for number, forwarding in list(self._forwardings.items()):
            self._someone_is_saving |= forwarding.advance(tree)
            if not forwarding.stops_job and job.status is None and waited > _FOREIGN_GRACE_S:
                del self._forwardings[number]  # The job has taken the signal and carried on.
        stop = self._forwardings.get(self._stop_signal or 0)
        if stop and not self._trapping_script and self._grace_is_over():
            # The hard kill that is about to come takes us too, so this is told now.
            self._trapping_script = stop.trapping_script()
            self._events += [Event.TICK] * bool(self._trapping_script)
        is_late = self._stop_signal is not None and waited > _STUCK_AFTER_S
        if is_late and job.cgroup and any(_cannot_take_signals(one.pid) for one in tree):
            # HTCondor's hard kill will take us too, and the stuck process will keep the slot's
            # cgroup in being. So we free that now; the slot's own limit still binds the job.
            job.cgroup.give_back_controllers()

    def report(self) -> SupervisorReport:
        """What has been seen so far."""
        job, status = self._job, self._wait_status or 0
        signaller = self._senders.get(os.WTERMSIG(status)) if os.WIFSIGNALED(status) else None
        return SupervisorReport(
            is_running=not self._is_killing,
            exec_errno=job.exec_errno,
            exec_error=explain_exec_error(job.plan.command[0], job.exec_errno)
            if job.exec_errno
            else "",
            wait_status=self._wait_status,
            sender=signaller.as_sender() if signaller else None,
            stop_signal=self._stop_signal,
            starter_has_signalled=self._starter_has_signalled,
            is_pid_1=os.getpid() == 1,
            memory=self._memory.report() if self._memory else None,
            was_told_of_oom_daemon=self._was_told_of_oom_daemon,
            stopped_after_s=self._stopped_after_s,
            trapping_script=self._trapping_script,
            limits=job.last_limits,
            sigkills_reaped=job.sigkills_reaped,
            largest_sigkilled=job.largest_sigkilled[1],
            strays=self._strays,
            unkillable=self._unkillable,
        )


def _is_known_as(pid: int, sender_pid: int) -> bool:
    """Some kernels, such as 6.1, name a sender by the PID that it has in its own namespace."""
    return pid == sender_pid or str(sender_pid) in procfs.status(pid).get("NSpid", "").split()


def _cannot_take_signals(pid: int) -> bool:
    return bool(procfs.stuck_thread(pid)) and int(procfs.status(pid).get("ShdPnd", "0"), 16) != 0


def _identify(received: libc.SignalInfo, in_job: procfs.Process | None) -> _Signaller:
    process = in_job or procfs.process(received.sender_pid)
    return _Signaller(
        Origin.JOB if in_job else Origin.OUTSIDE,
        process.name if process else "a process",
        process.pid if process else received.sender_pid,
        received.sender_uid,
    )
