"""When a user's threads count as having filled `ulimit -u`."""

import os

import pytest

from condor_hooks.kernel import limits, procfs

UID = 1000


@pytest.mark.parametrize(
    ("most", "threads", "reached"),
    [(5, 4, 5), (5, 3, None), (40, 40, 40), (40, 36, 40), (40, 35, None)],
)
def test_a_few_threads_may_have_ended_since(monkeypatch, most, threads, reached):
    job = [procfs.process(os.getpid())._replace(threads=threads)]
    monkeypatch.setattr(os, "getuid", lambda: UID)
    monkeypatch.setattr(limits, "limit", lambda pid, which: most)
    monkeypatch.setattr(procfs, "all_processes", lambda: job)
    monkeypatch.setattr(procfs, "real_uid", lambda pid: UID)
    assert limits.users_processes_reached(job) == reached
