"""SELinux enforcing, with HTCondor's domains as its rpm leaves them and with one confined."""

import pytest

from tests.guest import image
from tests.guest.machine import wait_for
from tests.pool.sites import alone, on

SITE = "systemd-defaults"


def _check(pool, options=""):
    if not image.SELINUX:
        pytest.skip("needs SELinux; scripts/selinux turns it on")
    return pool.run(f"condor-hooks check {options}")


def _load_policy(pool, name):
    pool.sh(f"cd /etc/selinux; cp {name} default/policy/policy.*; load_policy")


@on(SITE)
def test_jobs_get_their_verdicts_in_htcondors_own_domains(pool):
    done = _check(pool, "--jobs --user alice")
    assert done.returncode == 0, done.stdout
    assert "SELinux is enforcing, and has logged no denial" in done.stdout
    assert "condor_master_t" in pool.sh("ps -o label= -C condor-hooks-d")
    job = pool.submit("cat /proc/self/attr/current")
    job.finished()
    assert "condor_startd_t" in job.file("out")


@on(SITE)
@alone
def test_check_explains_a_denial_until_it_is_mended(pool):
    _check(pool)
    pool.sh("systemctl start auditd")
    _load_policy(pool, "confined-master")
    try:
        pool.submit("true")
        denied = "grep 'comm=.condor-hooks-d.*permissive=0' /var/log/audit/audit.log"
        wait_for(lambda: pool.run(denied).stdout, "a denial")
        told = " ".join(_check(pool, "--quiet --wait 0").stdout.split())
    finally:
        _load_policy(pool, "as-shipped")
    assert "SELinux denies condor_master_t: " in told
    assert "by condor-hooks-d" in told
    assert "semanage permissive -a condor_master_t" in told
    assert "SELinux denies" not in _check(pool).stdout
