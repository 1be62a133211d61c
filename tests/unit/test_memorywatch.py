"""Sampling, over a folder that has a cgroup's files."""

from condor_hooks.supervisor.jobcgroup import JobCgroup

from condor_hooks.kernel.cgroups import MB, Cgroup
from condor_hooks.kernel.oomcounts import open_counts
from condor_hooks.supervisor.memorywatch import MemoryWatch


def timeline_after(tmp_path, seconds, stat):
    cgroup = JobCgroup(Cgroup(str(tmp_path), 2), move_out=False)
    cgroup.limit_mb = 56
    cgroup.main.create()
    job = tmp_path / cgroup.job.name
    for path in (
        tmp_path / "memory.events.local",
        job / "memory.events.local",
        job / "memory.events",
    ):
        path.write_text("oom 0\noom_kill 0\n")
    (job / "memory.stat").write_text(stat)
    counts = open_counts(cgroup.main)
    watch = MemoryWatch(cgroup, counts, track_processes=False)
    watch.look(counts.opened_at + seconds)
    counts.close()
    return str(watch.timeline)


def test_the_timeline_begins_with_the_job_although_the_first_look_is_late(tmp_path):
    stat = f"anon {9 * MB}\nfile {40 * MB}\nshmem {MB}\nanon_thp {2 * MB}\ninactive_anon {MB}\n"
    assert timeline_after(tmp_path, 3.5, stat) == "1:0,0,0,10"


def test_no_sample_exceeds_the_limit(tmp_path):
    assert timeline_after(tmp_path, 0, f"anon {56 * MB}\npagetables 8192\n") == "1:56"
