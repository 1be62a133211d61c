"""What a user namespace would cost: ACLs on shared files, and the keys of Kerberos."""

import json

import pytest

from tests.pool import expect
from tests.pool.sites import alone, on
from tests.pool.test_check import check

COLLEAGUE = "user::rw-\nuser:bob:rw-\ngroup::r--\nmask::rw-\nother::---\n"
EDITS = (
    "set -e; sed -i s/old/new/ $data; cp -a $data $data.a; cp -p $data $data.p\n"
    "cp $data $data.set; chmod 640 $data.set; setfacl -m u:bob:rw $data.set"
)
IN_PLACE = "should_transfer_files = NO"


def _edit_a_colleagues_file(pool, data, **options):
    pool.sh(
        f"mkdir -p $(dirname {data}); echo old >{data}; chmod 640 {data}; setfacl -m u:bob:rw {data}",
        "alice",
    )
    job = pool.submit(f"data={data}; {EDITS}", **options)
    ad = job.finished()
    assert (ad["ExitCode"], job.file("err"), pool.sh(f"cat {data}", "alice")) == (0, "", "new\n")
    for suffix in ("", ".a", ".p", ".set"):
        assert pool.sh(f"getfacl -c {data}{suffix}", "alice") == COLLEAGUE + "\n"
    return ad["ChirpIsolation"]


@on("systemd-nfs")
@pytest.mark.parametrize("extra", ["", IN_PLACE], ids=["with-transfer", "in-place"])
def test_acls_on_nfs_survive_in_the_starters_namespace(pool, extra):
    isolation = _edit_a_colleagues_file(pool, f"/shared/alice/data{len(extra)}", extra=extra)
    assert isolation.startswith("namespace=starter, cgroup=")


@on("systemd-nfs")
def test_configure_picks_the_starters_namespace_and_says_why(pool):
    said = "PID namespace starter: a user namespace would harm jobs, as the node has a shared file system on /shared."
    assert said in pool.configure_said.splitlines()


@on("systemd-nfs")
def test_jobs_in_the_starters_namespace_do_not_share_their_pids(pool):
    for job in [pool.submit("mkdir /shared/alice/work.$$") for _ in range(3)]:
        expect.exit_code(job.finished(), 0)


@on("systemd-nfs")
@alone
def test_a_node_configured_before_keeps_its_jobs_out_of_any_namespace_until_asked(pool):
    configure = f"condor-hooks configure execute {pool.site.execute} --json"
    pool.sh(f"sed -i '/^CONDOR_HOOKS_NAMESPACE =/d' {pool.config_dir}/99-condor-hooks-execute.conf")
    try:
        assert json.loads(pool.sh(configure))["namespace"] == "none"
        isolation = _edit_a_colleagues_file(pool, "/shared/alice/earlier")
        assert isolation.startswith("namespace=none (the node has a shared file system on /shared)")
        assert "--namespace starter" in check(pool)[2]["namespace"]
    finally:
        pool.sh(f"{configure} --namespace starter")


@on("nested")
def test_a_job_that_works_in_place_keeps_its_acls(pool):
    isolation = _edit_a_colleagues_file(pool, f"{pool.new_folder()}/data", extra=IN_PLACE)
    assert isolation.startswith("namespace=none (the job works outside its sandbox)")


@on("nested")
def test_acls_in_the_submit_folder_of_a_one_machine_pool_survive(pool):
    folder = pool.new_folder()
    isolation = _edit_a_colleagues_file(pool, f"{folder}/data", folder=folder)
    assert isolation.startswith("namespace=none (the job's files have ACLs)")


@on("nested", "systemd-nfs")
@pytest.mark.parametrize(
    "keyring", ["@u", "$(keyctl get_persistent @s)"], ids=["user", "persistent"]
)
def test_a_job_finds_its_users_keys(pool, keyring):
    user = "dave" if keyring == "@u" else "erin"  # whose keys no other test's job then has
    pool.sh(
        f"keyctl session - bash -c 'keyctl link @u @s; keyctl add user ticket secret {keyring}'",
        user,
    )
    finds = f"keyctl link @u @s; keyctl print $(keyctl search {keyring} user ticket)"
    job = pool.submit(f"keyctl session - bash -c '{finds}'", user=user)
    expect.verdict(job.finished(), "Exited")
    assert job.file("out") == "secret\n"
