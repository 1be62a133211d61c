"""Endings that have nothing to do with memory."""

import re

import pytest

from tests.pool import expect
from tests.pool.sites import CONTROL, DEFAULTS, MAIN, WITH_SERVICE, on, thorough

EVERYWHERE = (*MAIN, "managed-hybrid", "bare", "personal", "systemd-nfs")
NO_NAMESPACE = "namespace=none (not asked for)"
ISOLATION = {
    "nested": f"{NO_NAMESPACE}, cgroup=nested-v2",
    "nested-service": "namespace=starter, cgroup=nested-v2",
    "managed-v2": "namespace=starter, cgroup=managed-v2",
    "managed-v1": "namespace=starter, cgroup=managed-v1",
    "managed-hybrid": "namespace=starter, cgroup=managed-v1",
    "systemd-nfs": "namespace=starter, cgroup=nested-v2",
    "bare": f"{NO_NAMESPACE}, cgroup=nested-v2",
    "personal": f"{NO_NAMESPACE}, cgroup=none (no cgroup was delegated)",
}
WAITS = "echo >$CASE/ready; exec sleep 600"
LOOPS = "echo >$CASE/ready; await never"


def _after_roots_sigterm(pool, script):
    job = pool.submit(f"await_sampling; {script}")
    job.wait_for_file("ready")
    job.kill("condor-hooks", 15)
    return job.finished()


@on(*EVERYWHERE)
def test_clean_exit(pool):
    job = pool.submit("echo hello; echo result >made")
    ad = job.finished()
    expect.verdict(
        ad,
        "Exited",
        ExitVerified=True,
        Isolation=ISOLATION[pool.site.name],
        OomKills=None if pool.site.personal else 0,
        MemoryLimitMB=None if pool.site.name in ("bare", "personal") else 64,
        StrayCount=0,
        UnkillableCount=0,
        EscapedCount=0 if pool.site.service else None,
    )
    expect.exit_code(ad, 0)
    assert (job.file("out"), job.file("err")) == ("hello\n", "")
    returned = set(pool.sh(f"ls -A {job.folder}").split())
    assert returned == {"job.sh", "runs", "log", "out", "err", "made"}


@on(*MAIN, "managed-hybrid")
def test_exit_137_is_no_kill(pool):
    ad = pool.submit("exit 137").finished()
    expect.verdict(ad, "Exited", KillSignal=None, OomKills=0, ExitVerified=pool.site.service)
    assert ("by itself" in ad["ChirpExitReason"]) == pool.site.service
    expect.exit_code(ad, 137)


@on(*EVERYWHERE)
def test_segfault_returns_the_jobs_core_file(pool):
    job = pool.submit("exec perl -e 'unpack q(p), pack q(Q), 8'", extra="coresize = 100000000")
    ad = job.finished()
    expect.verdict(ad, "Crashed", KillSignal=11, ExitVerified=True, KilledBy=None)
    expect.exit_signal(ad, 11)
    pool.sh(f"grep -q 'unpack q' {job.folder}/core.{job.id}")
    assert pool.run(f"grep -q libpython {job.folder}/core.{job.id}").returncode == 1


@on(*MAIN, "personal")
def test_missing_interpreter(pool):
    ad = pool.submit("#!/no/such/shell\n").held()
    expect.verdict(ad, "StartFailed")
    assert (ad["HoldReasonCode"], ad["HoldReasonSubCode"]) == (21, 2)
    assert "its interpreter /no/such/shell does not exist" in ad["HoldReason"]


@on(*MAIN, "managed-hybrid")
@pytest.mark.parametrize("number", [9, 15])
def test_signal_from_outside(pool, number):
    job = pool.submit("exec hog 1 0 $CASE/ready")
    job.wait_for_file("ready")
    pool.sh(f"/bin/kill -{number} {job.pids()['hog']}")
    ad = job.finished()
    expect.verdict(ad, "ExternalKill", KillSignal=number, ExitVerified=pool.site.service)
    expect.exit_signal(ad, number)
    if pool.site.service:
        assert re.match(r"kill \(pid \d+, root, under ", ad["ChirpKilledBy"])


@on("nested", "managed-v2")
def test_sigterm_to_the_wrapper_from_an_outsider_is_no_eviction(pool):
    job = pool.submit(WAITS)
    job.wait_for_file("ready")
    pool.sh(
        f"kill {job.pids()['condor-hooks']}; while [ -e /proc/{job.pids()['starter']} ]; do sleep 1; done",
        "alice",
    )
    ad = job.finished()
    expect.verdict(ad, "ExternalKill", KillSignal=15, ExitVerified=True)
    assert re.match(r"bash \(pid \d+, alice", ad["ChirpKilledBy"])


@on("nested-service")
@pytest.mark.parametrize("script", [WAITS, f"trap : EXIT; {LOOPS}"], ids=["plain", "exit-trap"])
def test_roots_sigterm_to_pid_1_of_the_starters_namespace_is_no_eviction(pool, script):
    ad = _after_roots_sigterm(pool, script)
    expect.verdict(ad, "ExternalKill", KillSignal=15, ExitVerified=True)
    expect.exit_signal(ad, 15)
    assert ad["ChirpKilledBy"].startswith("nightly-tidy (")


@on("nested-service")
def test_an_exit_after_an_outsiders_sigterm_names_the_sender(pool):
    ad = _after_roots_sigterm(pool, f"trap 'exit 0' TERM; {LOOPS}")
    expect.verdict(ad, "Exited", KillSignal=None)
    expect.exit_code(ad, 0)
    assert "code 0. Shortly before, it had got SIGTERM from nightly-tidy (" in ad["ChirpExitReason"]


@on(DEFAULTS, "carried", CONTROL)
def test_a_signal_to_its_parent_does_not_come_back_to_the_job(pool):
    job = pool.submit("kill -USR1 $PPID; kill $PPID; read -t 5 <>/run/silence; exit 4")
    expect.exit_code(job.finished(), 4)


@on("nested", "managed-v2")
def test_requeue_on_external_kill(pool):
    job = pool.submit("again || exec hog 1 0 $CASE/ready", extra="+RequeueOnExternalKill = true")
    job.wait_for_file("ready")
    pool.sh(f"kill -9 {job.pids()['hog']}")
    assert expect.history(expect.ran_again(job)) == ["ExternalKill", "Exited"]


@on(*WITH_SERVICE)
def test_the_jobs_own_sigkill_is_a_crash(pool):
    ad = pool.submit("/bin/kill -9 $$; sleep 600").finished()
    expect.verdict(ad, "Crashed", KillSignal=9, ExitVerified=True)
    assert "sent by its own process kill" in ad["ChirpExitReason"]


@on(*EVERYWHERE)
def test_stray_daemon(pool):
    job = pool.submit(
        "setsid -f perl -e '$0 = q(stubborn); $SIG{TERM} = sub { open F, qq(>$ARGV[0]/term) };"
        " open F, qq(>$ARGV[0]/up); sleep while 1' $CASE; await up; echo >$CASE/ready; await go; exit 3"
    )
    job.wait_for_file("ready")
    stray = job.pids()["stubborn"]
    job.touch("go")
    ad = job.finished()
    expect.verdict(ad, "StrayProcesses", StrayCount=1, Strays="stubborn", UnkillableCount=0)
    expect.exit_code(ad, 3)
    assert job.file("term") is not None
    assert pool.guest.read(f"/proc/{stray}/stat") is None


@on("nested", "bare")
def test_orphans_are_reaped_while_the_job_runs(pool):
    job = pool.submit("orphan=$(true & echo $!); while [ -e /proc/$orphan ]; do sleep 0.2; done")
    expect.verdict(job.finished(), "Exited", StrayCount=0)


@on("nested", "managed-v2")
def test_hostile_names_stay_text(pool):
    # $$( would hold the job at its next match, hence the second run.
    names = r"""q(a"b\\), qq(x\ny=1), qq(\e[31m\xff), q($$(Nope))"""
    job = pool.submit(
        "again && exit\n"
        f"perl -e 'for ({names}) {{ pipe R, W; fork or do {{ $0 = $_; close W; sleep }}; close W; <R> }}'\n"
        "exit 1",
        extra="max_retries = 1",
    )
    ad = job.finished()
    assert expect.history(ad) == ["StrayProcesses", "Exited"]
    listed = re.search(r"left 4 processes running: (.*)", job.file("log"))[1]
    assert listed.startswith("a'b?, x?y=1, ?[31m\ufffd, $?(Nope). ")


@on("nested-service")
def test_a_bad_setting_falls_back_and_says_so(pool):
    job = pool.submit("true", extra='+SignalTarget = "everyone"\n+PidNamespace = false')
    ad = job.finished()
    got = "starter (a job cannot decline it)"
    expect.verdict(ad, "Exited", Isolation=f"namespace={got}, cgroup=nested-v2")
    assert "SignalTarget = 'everyone' is not one of auto, main, all" in ad["ChirpExitReason"]


@on("bare")
@thorough
def test_a_job_runs_without_the_namespace_that_the_node_forbids(pool):
    ad = pool.submit("true", extra="+PidNamespace = true").finished()
    got = "namespace=none (unshare: No space left on device), cgroup=nested-v2"
    expect.verdict(ad, "Exited", Isolation=got)
