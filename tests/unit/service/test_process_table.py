"""From the kernel's events to the service's report. The sources of those events need root and a
guest, so their readings are given here."""

import gc
import itertools
import time
from unittest.mock import Mock

import pytest

from condor_hooks.condor.ads import Ad, format_ad
from condor_hooks.protocol import requests
from condor_hooks.service import startd
from condor_hooks.service.endings.reports import Reports
from condor_hooks.service.slots.jobs import JobRecord
from condor_hooks.service.watching import kernelwatch, processtable, procevents
from condor_hooks.service.watching.kernellog import WHOLE_NODE, Logged, OomKill
from condor_hooks.service.watching.tracing import SignalSent, Trace

# These are above any real PID.
MASTER, STARTD, STARTER, SUPERVISOR, MAIN, CHILD, OTHER, CRON, KILLER = range(2**23, 2**23 + 9)


def forks(parent, child):
    return procevents.FORK, parent, parent, child, child


def starts_thread(pid, thread):
    return procevents.FORK, 1, 1, thread, pid


def executes(pid):
    return procevents.EXEC, pid, pid, 0, 0


def becomes(pid, uid):
    return procevents.UID, pid, pid, uid, uid


def exits(pid, status=0, thread=None):
    return procevents.EXIT, thread or pid, pid, status, 0


class Kernel:
    def __init__(self, monkeypatch):
        self._waiting = {"ProcEvents": [], "Tracer": [], "KernelLog": []}
        self._times = itertools.count(time.monotonic_ns())
        for source, nothing in ("ProcEvents", []), ("Tracer", Trace()), ("KernelLog", Logged()):
            readings = self._waiting[source]
            read = Mock(side_effect=lambda r=readings, n=nothing: r.pop(0) if r else n)
            monkeypatch.setattr(kernelwatch, source, Mock(return_value=Mock(read=read)))
        monkeypatch.setattr(kernelwatch.os, "getppid", lambda: MASTER)
        monkeypatch.setattr(processtable.procfs, "all_processes", list)
        monkeypatch.setattr(startd, "starter_identity", lambda pid, _: (pid, 1))
        self.watch = kernelwatch.KernelWatch()
        self.table = self.watch.table
        self.tells(
            forks(1, MASTER), becomes(MASTER, 0), forks(MASTER, STARTD), forks(STARTD, STARTER),
            executes(STARTER), forks(STARTER, SUPERVISOR), becomes(SUPERVISOR, 1000),
            forks(SUPERVISOR, MAIN), forks(MAIN, CHILD), forks(MAIN, OTHER), forks(1, CRON),
            becomes(CRON, 0), forks(CRON, KILLER), names={CRON: "cron"},
        )  # fmt: skip
        self.family = self.table.get(SUPERVISOR).family
        self.job = JobRecord((SUPERVISOR, 1), (STARTER, 1), 1000, "slot1", self.family, main=MAIN)

    def tells(self, *events, signals=(), names=(), kills=(), xids=(), **trace):
        sent = [SignalSent(next(self._times), *one) for one in signals]
        self._waiting["ProcEvents"].append(events)
        self._waiting["Tracer"].append(Trace(sent, dict(names), **trace))
        self._waiting["KernelLog"].append(Logged(kills, xid_lines=xids))
        self.watch.catch_up()

    def report(self, signal=None):
        report = Reports(self.watch, None).on(self.job, signal)
        assert requests.decode_report(Ad(format_ad(requests.encode_report(report)))) == report
        return report


@pytest.fixture
def kernel(monkeypatch):
    return Kernel(monkeypatch)


def test_an_orphan_stays_in_its_family_and_a_thread_is_no_member(kernel):
    kernel.tells(exits(MAIN), exits(OTHER), starts_thread(CHILD, 7), forks(STARTER, 8))
    assert kernel.family.members == {SUPERVISOR, CHILD}
    assert kernel.table.get(7) is kernel.table.get(CHILD)
    assert kernel.table.get(8).family.members == {8}


@pytest.mark.parametrize("by_kernel", [False, True])
def test_a_kill_is_known_however_late_the_supervisor_names_its_job(kernel, monkeypatch, by_kernel):
    monkeypatch.setattr(processtable, "_REMEMBER_S", -1)
    kills = [OomKill(MAIN, "hog", WHOLE_NODE)] * by_kernel
    kernel.tells(
        exits(MAIN, 9),
        signals=[(None if by_kernel else KILLER, MAIN, 9)],
        names={KILLER: "tidy"},
        kills=kills,
    )
    assert kernel.table.get(MAIN) is None and kernel.table.find(kernel.family, KILLER) is None
    report = kernel.report(9)
    assert report.sender.description == (
        "the kernel" if by_kernel else f"tidy (pid {KILLER}, root, under cron)"
    )
    assert (report.main_is_oom_victim, report.main_oom_limit) == (
        by_kernel,
        "node" if by_kernel else None,
    )
    assert (report.lost, report.lost_count) == ((), 0)


def test_a_killer_that_exits_between_two_readings_is_named(kernel):
    kernel.tells(exits(MAIN, 9), exits(KILLER), signals=[(KILLER, MAIN, 9)])
    kernel.tells(names={KILLER: "tidy"})
    assert kernel.report(9).sender.description.startswith("tidy")


@pytest.mark.parametrize(
    ("name", "uid", "origin"),
    [
        ("condor_procd", 0, "htcondor"),
        ("condor_procd", 1000, "outside"),
        ("systemd-oomd", 990, "oom-daemon"),
        ("earlyoom", 1000, "outside"),
    ],
)
def test_the_jobs_own_user_cannot_pose_as_a_daemon(kernel, name, uid, origin):
    kernel.tells(becomes(KILLER, uid), signals=[(KILLER, MAIN, 9)], names={KILLER: name})
    assert kernel.report(9).sender.origin == origin


@pytest.mark.parametrize(
    ("signals", "number", "lost_to"),
    [
        ([(KILLER, CHILD, 9)], 9, "outside"),
        ([(KILLER, CHILD, 15), (CHILD, CHILD, 15)], 15, "outside"),
        ([(KILLER, SUPERVISOR, 15), (SUPERVISOR, CHILD, 15)], 15, "outside"),
        ([(KILLER, SUPERVISOR, 15), (SUPERVISOR, CHILD, 15), (CHILD, CHILD, 15)], 15, "outside"),
        ([(None, CHILD, 11)], 11, "fault"),
        ([(CHILD, CHILD, 6)], 6, "fault"),
        ([(MAIN, CHILD, 6)], 6, None),
        ([(MAIN, CHILD, 9)], 9, None),
        ([(CHILD, CHILD, 13)], 13, None),
        ([(SUPERVISOR, CHILD, 15)], 15, None),
        ([(None, CHILD, 9)], 9, None),
        ([], 15, None),
    ],
)
def test_which_deaths_are_losses_even_if_the_signal_is_read_later(kernel, signals, number, lost_to):
    kernel.tells(exits(CHILD, number))
    kernel.tells(signals=signals, names={CHILD: "payload"})
    found = [
        (name, n, sender.origin if sender else "fault") for name, n, sender in kernel.report().lost
    ]
    assert found == [("payload", number, lost_to)] * bool(lost_to)


def test_a_forwarded_signal_that_the_job_raises_again_keeps_its_sender(kernel):
    kernel.tells(signals=[(KILLER, SUPERVISOR, 15), (SUPERVISOR, MAIN, 15), (MAIN, MAIN, 15)])
    assert kernel.report(15).sender.origin == "outside"


@pytest.mark.parametrize(
    ("signals", "number"),
    [
        ([(KILLER, MAIN, 2)], 2),
        ([(KILLER, SUPERVISOR, 15), (SUPERVISOR, MAIN, 15)], 15),
        ([(KILLER, MAIN, 10)], None),
        ([(CHILD, MAIN, 15)], None),
        ([(STARTER, SUPERVISOR, 15), (SUPERVISOR, MAIN, 15)], None),
    ],
)
def test_an_outsider_who_asked_the_job_to_end_is_named_after_its_exit(kernel, signals, number):
    kernel.tells(exits(MAIN, 1 << 8), signals=signals, names={STARTER: "condor_starter"})
    report = kernel.report()
    assert (report.outside_signal, bool(report.outside_sender)) == (number, bool(number))


def test_a_flood_of_crashes_is_counted_and_hides_no_kill(kernel):
    kernel.tells(*(event for n in range(100, 5100) for event in (forks(MAIN, n), exits(n, 11))))
    kernel.tells(exits(CHILD, 9), signals=[(KILLER, CHILD, 9)])
    report = kernel.report()
    assert ([one.signal for one in report.lost], report.lost_count) == ([11, 11, 11, 9], 5001)


@pytest.mark.parametrize(
    ("later", "status", "is_cause"),
    [
        ([], 15, True),
        ([], 143 << 8, True),
        ([], 0, False),
        ([], 1 << 8, False),
        ([], 11, False),
        ([(STARTER, SUPERVISOR, 15), (SUPERVISOR, CHILD, 15)], 15, False),
    ],
)
def test_an_oom_daemons_signal_is_a_cause_only_if_the_process_died_of_it(
    kernel, later, status, is_cause
):
    names = {KILLER: "earlyoom", STARTER: "condor_starter"}
    kernel.tells(signals=[(KILLER, CHILD, 15), *later], names=names)
    assert kernel.report().oom_daemon is None
    kernel.tells(exits(CHILD, status))
    assert (kernel.report().oom_daemon is not None) == is_cause


@pytest.mark.parametrize(
    ("trace", "signals", "is_lost"),
    [
        ({}, [], False),
        ({"was_overrun": True}, [], True),
        ({"was_overrun": True}, [(KILLER, CHILD, 15)], False),
        ({}, [(CHILD, CHILD, 15)] * 1001, True),
        ({}, [(OTHER, OTHER, 10)] * 1001, False),
    ],
)
def test_a_job_has_lost_evidence_only_if_a_death_of_its_own_is_unexplained(
    kernel, trace, signals, is_lost
):
    kernel.tells(exits(CHILD, 15), signals=signals, **trace)
    assert kernel.report().has_lost_evidence == is_lost


def test_a_chain_of_signals_does_not_keep_every_sender(kernel, monkeypatch):
    monkeypatch.setattr(processtable, "_REMEMBER_S", -1)
    monkeypatch.setattr(processtable, "_refresh", id)
    chain = [MAIN, *range(100, 1100)]
    kernel.tells(
        *(forks(parent, child) for parent, child in zip(chain, chain[1:])),
        *map(exits, chain[:-1]),
        signals=[(parent, child, 10) for parent, child in zip(chain, chain[1:])],
    )
    gc.collect()
    records = (one for one in gc.get_objects() if isinstance(one, processtable.ProcessRecord))
    assert sum(one.family is kernel.family for one in records) < 200


@pytest.mark.parametrize(
    "events",
    [[exits(MAIN)], [exits(MAIN), executes(MAIN)], [executes(MAIN), exits(MAIN, thread=7)]],
    ids=["pthread_exit", "exec", "exec-first"],
)
def test_a_process_outlives_its_first_thread(kernel, monkeypatch, events):
    monkeypatch.setattr(processtable, "_REMEMBER_S", -1)
    kernel.tells(starts_thread(MAIN, 7), *events)
    assert MAIN in kernel.family.members and kernel.table.get(MAIN)
    kernel.tells(exits(MAIN, thread=None if len(events) > 1 else 7))
    assert MAIN not in kernel.family.members


def test_a_chain_of_forks_does_not_keep_every_ancestor(kernel):
    kernel.tells(*(event for n in range(2, 1000) for event in (forks(n, n + 1), exits(n))))
    assert len(list(kernel.table.get(1000).ancestors())) <= 64


def test_after_lost_events_the_service_no_longer_claims_to_have_seen_all(kernel, monkeypatch):
    assert kernel.report().saw_every_process
    kernel.tells((procevents.LOST, 0, 0, 0, 0))
    assert not kernel.report().saw_every_process
    kernel.watch.repair()
    assert not kernel.report().saw_every_process and not kernel.table.has_missed_events


def test_a_shutdown_shows_in_the_startds_signals(kernel):
    assert not kernel.report().startd_is_shutting_down
    kernel.tells(signals=[(MASTER, STARTD, 15)])
    assert kernel.report().startd_is_shutting_down
