"""What a user namespace would cost: ACLs on shared files, and the keys of Kerberos."""

import json

import pytest

from tests.pool import expect
from tests.pool.sites import CONTROL, DEFAULTS, on, thorough
from tests.pool.test_check import private_config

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
    return ad.get("ChirpIsolation")


@on("systemd-nfs")
def test_acls_on_nfs_survive_in_the_starters_namespace(pool):
    isolation = _edit_a_colleagues_file(pool, "/shared/alice/data", extra=IN_PLACE)
    assert isolation.startswith("namespace=starter, cgroup=")


@on(DEFAULTS, "nested", CONTROL)
def test_an_acl_survives_in_a_folder_that_the_submit_file_does_not_name(pool):
    _edit_a_colleagues_file(pool, f"{pool.new_folder()}/deep/data")


@on(DEFAULTS)
def test_jobs_in_the_starters_namespace_do_not_share_their_pids(pool):
    assert "PID namespace starter: it works here" in pool.configure_said
    for job in [pool.submit("mkdir /home/alice/work.$$") for _ in range(2)]:
        expect.exit_code(job.finished(), 0)


@on(DEFAULTS)
@thorough
def test_an_upgrade_keeps_only_a_namespace_that_was_asked_for(pool):
    """Before 0.3 no line recorded a choice, and until 0.4 an empty one stood for our namespace."""
    folder, config = private_config(pool, "", on_top_of_pool=False)
    file = f"{folder}/config.d/99-condor-hooks-execute.conf"
    for line, source in (("", "starter"), ("CONDOR_HOOKS_NAMESPACE = own", "own")):
        pool.guest.write(file, f"{line}\n")
        said = pool.sh(f"{config} condor-hooks configure execute --json")
        assert json.loads(said)["namespace"] == source
    pool.guest.write(
        file, "CONDOR_HOOKS_NAMESPACE = starter_by_default\nUSE_PID_NAMESPACES = true\n"
    )
    pool.guest.write(f"{folder}/config.d/10-site", "USE_PID_NAMESPACES = false\n")
    pool.guest.write(f"{folder}/config.d/99-late", "DAEMON_LIST = STARTD\nPREEMPT = false\n")
    said = pool.sh(f"{config} condor-hooks configure execute")
    assert "none: the site turns USE_PID_NAMESPACES off" in said
    assert f"Warning: PREEMPT in {folder}/config.d/99-late, line 2 replaces ours" in said


@on("systemd-nfs")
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
