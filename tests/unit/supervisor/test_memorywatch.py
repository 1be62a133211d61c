"""Sampling, over a folder that has a cgroup's files."""

import errno
from types import SimpleNamespace

import pytest

from condor_hooks.kernel import files
from condor_hooks.kernel.cgroups import MB, Cgroup
from condor_hooks.kernel.oomcounts import open_counts
from condor_hooks.supervisor.memorywatch import MemoryWatch


class Folder:
    def __init__(self, slot):
        self.job = slot / "job"
        main = Cgroup(f"{self.job}/main", 2).create()
        for path in (
            slot / "memory.events.local",
            self.job / "memory.events.local",
            self.job / "memory.events",
        ):
            path.write_text("oom 0\noom_kill 0\n")
        self.counts = open_counts(main)
        cgroup = SimpleNamespace(
            job=main.parent, main=main, counts=self.counts, limit_mb=56, slot_is_ours=True
        )
        self._watch = MemoryWatch(cgroup, track_processes=False)

    def look(self, seconds, stat=f"anon {MB}", must_count=False, **others):
        for name, text in {"stat": stat, **others}.items():
            (self.job / f"memory.{name.replace('_', '.')}").write_text(text)
        self._watch.look(self.counts.opened_at + seconds, must_count)
        return self._watch.report()


@pytest.fixture
def cgroup(tmp_path):
    folder = Folder(tmp_path)
    yield folder
    folder.counts.close()


def test_the_timeline_begins_with_the_job_although_the_first_look_is_late(cgroup):
    stat = f"anon {9 * MB}\nfile {40 * MB}\nshmem {MB}\nanon_thp {2 * MB}\ninactive_anon {MB}\n"
    assert cgroup.look(3.5, stat).timeline == "1:0,0,0,10"


def test_no_sample_exceeds_the_limit_except_by_swap(cgroup):
    stat = f"anon {56 * MB}\npagetables 8192\nswapcached {4 * MB}"
    assert cgroup.look(0, stat).timeline == "1:56"
    assert cgroup.look(1, stat, swap_current=str(104 * MB)).timeline == "1:56,156"


def test_a_job_that_had_gone_before_the_first_look_has_no_figure(cgroup):
    assert cgroup.look(0, "anon 0\nslab_unreclaimable 4096").timeline == ""


@pytest.mark.parametrize(("faults", "refaults", "stalled_s"), [(9, 9, 7), (0, 9, 0), (9, 0, 0)])
def test_only_waiting_for_evicted_pages_is_a_stall(cgroup, faults, refaults, stalled_s):
    stat = f"anon {MB}\npgmajfault {faults}\nworkingset_refault_file {refaults}"
    pressure = "some avg10=0.00 total=9000000\nfull avg10=0.00 total=7000000\n"
    assert cgroup.look(10, stat, pressure=pressure).stalled_s == stalled_s


def test_a_passing_error_loses_no_oom(cgroup, monkeypatch):
    def fail(_path):
        raise OSError(errno.EMFILE, "Too many open files")

    with monkeypatch.context() as for_a_moment:
        for_a_moment.setattr(files, "read", fail)
        oom = "oom 1\noom_kill 1\n"
        assert cgroup.look(1, must_count=True, events=oom, events_local=oom).oom_kills == 0
    report = cgroup.look(2)
    assert (report.oom_kills, report.oom_limits) == (1, {"own"})
