"""A job that works without us works with us."""

import re
import signal

from condor_hooks.condor import versions
from tests.guest.machine import wait_for
from tests.pool import expect
from tests.pool.sites import CONTROL, DEFAULTS, alone, on, thorough

# Perl, since a shell would change some of what it is asked to show.
SELF_PORTRAIT = r"""#!/usr/bin/perl
sub slurp { open my $file, "<", shift or die $!; local $/; <$file> }
print map { "argument [$_]\n" } $0, @ARGV;
print map { "environment [$_]\n" } split /\0/, slurp "/proc/self/environ";
print grep /^(Umask|Uid|Gid|SigBlk|SigIgn|Cap(Inh|Prm|Eff|Amb)|NoNewPrivs)/, split /^/, slurp "/proc/self/status";
print slurp("/proc/self/$_") for qw(limits oom_score_adj);
print "$_ ", readlink, "\n" for </proc/self/fd/[0-9]*>, "/proc/self/cwd";
print "leads its group: ", getpgrp == $$, "\n", "nice ", getpriority(0, 0), "\n";
print join(" ", grep !/^\.update\.ad/, <.* *>), "\n";
"""
HOSTILE = r"""
arguments = "'two words' '' -- $HOME ü"
environment = "PYTHONHOME=/none PYTHONPATH=. PYTHONINSPECT=1 LANG=C LD_PRELOAD= a.b=c SPACED=' x ' LD_LIBRARY_PATH=/opt/broken"
"""


def _portrait(pool, extra=HOSTILE):
    job = pool.submit(SELF_PORTRAIT, extra=extra)
    ad = job.finished()
    text = job.file("out") + job.file("err")
    return ad, re.sub(
        r"(?<=dir_)\d+|(?<=STARTER_PID=)\d+|(?<=slot1_)\d+|(?<=_CONDOR_ANCESTOR_)[\d=:]+", "N", text
    )


@on("nested")
@alone
def test_the_job_sees_what_it_sees_without_us_and_survives_a_roll_back(pool):
    # Python needs libz and Perl does not.
    pool.sh("mkdir /opt/broken; echo junk >/opt/broken/libz.so.1")
    running = pool.submit("echo >$CASE/ready; await go; exit 4")
    supervised_ad, supervised = _portrait(pool)
    running.wait_for_file("ready")
    try:
        pool.sh("condor-hooks configure execute --undo; condor_reconfig")
        plain_ad, plain = _portrait(pool)
        running.touch("go")
        expect.exit_code(running.finished(), 4)
        # Installed, but the startd does not know yet: the job must keep its limit.
        pool.sh("condor-hooks configure execute --no-service")
        greedy = pool.submit("hog 80")
        if versions.HOLDS_ON_ANY_OOM_KILL.applies_to(pool.version):
            assert greedy.held()["HoldReasonCode"] == 34
        else:  # A later starter may requeue it instead; see docs/limits.md.
            greedy.wait(lambda: re.search("out of memory|Code 34", greedy.file("log")), "its OOM")
        greedy.command("condor_rm")
    finally:
        pool.sh("condor-hooks configure execute --no-service; condor_reconfig")
        pool.wait_for_machine("CondorHooksProfile", "nested")
    assert (supervised_ad["ChirpExitClass"], plain_ad.get("ChirpExitClass")) == ("Exited", None)
    assert "argument [two words]" in plain
    assert supervised.splitlines() == plain.splitlines()


@on(DEFAULTS, CONTROL)
def test_the_starters_namespace_changes_no_signal_that_the_job_inherits(pool):
    _, portrait = _portrait(pool, extra="")
    masks = dict(re.findall(r"Sig(Blk|Ign):\t(\w+)", portrait))
    ignored = sum(1 << (n - 1) for n in (signal.SIGPIPE, signal.SIGFPE))  # Perl adds the second.
    assert (int(masks["Blk"], 16), int(masks["Ign"], 16)) == (0, ignored)
    assert "leads its group: 1" in portrait


@on(DEFAULTS)
@thorough
def test_a_job_that_makes_its_files_read_only_keeps_its_exit_code(pool):
    """In the starter's namespace, that code travels in a file of the sandbox."""
    expect.exit_code(pool.submit("find . -type f -exec chmod a-w {} +; exit 3").finished(), 3)


@on("nested")
def test_pgrep_finds_the_job_once_and_kill_0_stays_inside(pool):
    """Without a PID namespace the job also sees other tests' jobs, so it has a name of its own."""
    script = "pgrep -cf unique.sh; trap 'echo got it' TERM; kill 0; sleep 2"
    job = pool.submit(script, name="unique.sh")
    expect.verdict(job.finished(), "Exited")
    assert job.file("out") == "1\ngot it\n"


@on("nested", "nested-service")
def test_condor_ssh_to_job(pool):
    job = pool.submit("echo >here; echo >$CASE/ready; await go; hog 100")
    job.wait_for_file("ready")
    assert "here" in job.command("condor_ssh_to_job -auto-retry", "ls").split()
    job.touch("go")
    expect.held_for_memory(job)


@on("nested-service")
def test_interactive_job(pool):
    folder = pool.new_folder()
    pool.guest.write(
        f"{folder}/submit", "request_memory = 64\nrequest_disk = 10M\nqueue\n", "alice"
    )
    session = f"cd {folder}; condor_submit -interactive submit"
    assert "limit 67108864" in pool.sh(
        session,
        "alice",
        stdin="c=/sys/fs/cgroup$(cut -d: -f3 /proc/self/cgroup); echo limit $(cat $c/../memory.max)\n",
    )


@on("nested")
def test_the_jobs_own_chirp_still_works(pool):
    job = pool.submit("/usr/libexec/condor/condor_chirp set_job_attr_delayed ChirpMine 42")
    expect.verdict(job.finished(), "Exited", Mine=42)


@on("nested-service")
def test_local_universe(pool):
    job = pool.submit("exit 6", extra="universe = local\nshould_transfer_files = NO")
    expect.exit_code(job.finished(), 6)


@on("nested")
def test_without_chirp_the_job_ends_as_it_would_have_and_the_log_says_why(pool):
    job = pool.submit("exit 5", extra="+WantDelayedUpdates = false\n+WantRemoteUpdates = false")
    ad = job.finished()
    expect.exit_code(ad, 5)
    assert "ChirpExitClass" not in ad
    complaint = f"job {job.id}: cannot update the job ad: the starter offers no chirp port"
    wait_for(lambda: complaint in pool.guest.read("/var/log/syslog"), "the log line")
