"""Which jobs a user namespace would harm, and whose PID namespace `configure` picks."""

import os
import struct

import pytest

from condor_hooks.errors import UserError
from condor_hooks.install import namespaces, render
from condor_hooks.install.profiles import Choice
from condor_hooks.isolation import userns
from condor_hooks.kernel.mounts import parse
from tests.helpers.nodes import assert_only, found, make_site

NFS = "the node has a shared file system on /home"


@pytest.mark.parametrize(
    ("point", "kind", "is_shared"),
    [
        ("/home", "nfs4", True),
        ("/scratch", "lustre", True),
        ("/home", "autofs", True),
        ("/cvmfs", "autofs", False),
        ("/cvmfs/oasis.opensciencegrid.org", "fuse", False),
        ("/proc/sys/fs/binfmt_misc", "autofs", False),
        ("/home", "xfs", False),
    ],
)
def test_which_mounts_are_shared(point, kind, is_shared):
    table = [parse("1 1 0:1 / / rw - ext4 /dev/a rw"), parse(f"2 1 0:2 / {point} rw - {kind} x rw")]
    assert userns.shared_mount(table).endswith(point) == is_shared


@pytest.mark.parametrize(
    ("keyring", "has_keys"),
    [
        ("_uid.1000: empty", False),
        ("_uid.1000: 1", True),
        ("_persistent.1000: 2", True),
        ("_uid_ses.1000: 1", False),
        ("_uid.10000: 1", False),
    ],
)
def test_keys_in_the_users_keyrings(keyring, has_keys):
    listing = f"1a2b3c4d I--Q---     2 perm 1f3f0000  1000 65534 keyring   {keyring}\n"
    assert bool(userns.keys_of(1000, listing)) == has_keys


def test_an_acl_in_a_folder(tmp_path):
    (tmp_path / "data").touch()
    assert userns.acls_in(str(tmp_path)) == userns.acls_in("/elsewhere") == userns.acls_in("") == ""
    entries = [(1, 6, -1), (2, 6, 1234), (4, 4, -1), (16, 6, -1), (32, 0, -1)]  # see acl(5)
    acl = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)
    os.setxattr(tmp_path / "data", "system.posix_acl_access", acl)
    assert "ACLs" in userns.acls_in(str(tmp_path))


@pytest.mark.parametrize(
    ("path", "why"), [("/etc/krb5.keytab", "Kerberos"), ("/sys/fs/selinux/enforce", "SELinux")]
)
def test_kerberos_and_selinux_keep_every_job_out(monkeypatch, path, why):
    monkeypatch.setattr(userns.os.path, "isfile", path.__eq__)
    monkeypatch.setattr(userns.files, "read_or_empty", lambda asked: "1" * (asked == path))
    assert why in userns.harm_on_this_node()


def choose(folder, before="", asked=None, earlier=None, choice=("nested", True), **facts):
    site = make_site(folder, before, profile=None)
    vars(site).update({"user_namespace_harm": NFS, **facts})
    return namespaces.choose(site, Choice(*choice, ""), asked, earlier)


@pytest.mark.parametrize(
    ("how", "source", "is_recorded", "why"),
    [
        ({}, "starter", True, "shared file system on /home"),
        ({"user_namespace_harm": ""}, "own", False, "would not harm"),
        ({"earlier": ""}, "none", False, "--namespace starter"),
        ({"earlier": "", "asked": "starter"}, "starter", True, "you asked"),
        ({"earlier": "starter", "before": "USE_PID_NAMESPACES = true"}, "starter", True, "before"),
        ({"earlier": "none"}, "none", True, "before"),
        ({"version": (23, 9, 6)}, "none", False, "would start no job"),
        ({"version": (23, 9, 6), "choice": ("managed", True)}, "starter", True, "shared"),
        ({"choice": ("unprivileged", False)}, "none", False, "needs root"),
        ({"choice": ("nested", False)}, "none", False, "the same PIDs"),
        ({"has_gpus": True}, "none", False, "GPU"),
        ({"before": "CONDOR_HOOKS_OBSERVE_ONLY = true"}, "none", False, "roll-out"),
        ({"before": "CONDOR_HOOKS_SUPERVISE = TARGET.Trial"}, "none", False, "roll-out"),
        ({"before": "CONDOR_HOOKS_PID_NAMESPACE = false"}, "none", False, "overrule"),
        ({"before": "USE_PID_NAMESPACES = True"}, "starter", False, "the site sets"),
    ],
)
def test_the_source_suits_the_node(tmp_path, how, source, is_recorded, why):
    chosen = choose(tmp_path, **how)
    assert (chosen.source, chosen.is_recorded) == (source, is_recorded)
    assert why in chosen.why


@pytest.mark.parametrize(
    ("how", "message"),
    [
        ({"asked": "starter", "version": (23, 9, 6)}, "would start no job"),
        ({"asked": "own", "before": "USE_PID_NAMESPACES = true"}, "to be unset"),
    ],
)
def test_a_choice_that_cannot_work_is_refused(tmp_path, how, message):
    with pytest.raises(UserError, match=message):
        choose(tmp_path, **how)


@pytest.mark.parametrize("namespace", ["", "starter", "own", "none"])
def test_the_choice_is_found_again_and_takes_effect(tmp_path, namespace):
    file = tmp_path / "config.d" / render.EXECUTE_FILE
    assert render.recorded_namespace(file) is None
    knobs = make_site(tmp_path, namespace=namespace).tools.values["STARTD"]
    assert render.recorded_namespace(file) == namespace
    assert (knobs["USE_PID_NAMESPACES"].lower() == "true") == (namespace == "starter")
    assert (knobs["CondorHooksPidNamespace"] == "false") == (namespace == "none")


def on_nfs(folder, **how):
    site = make_site(folder, service=True, **how)
    site.user_namespace_harm = NFS
    return found(site, "namespace")


def test_check_recommends_the_starters_namespace_where_nobody_has_chosen(tmp_path):
    assert_only(on_nfs(tmp_path), "namespace", "warning", NFS, "--namespace starter")


@pytest.mark.parametrize("how", [{"namespace": "own"}, {"namespace": "starter"}, {"version": ()}])
def test_check_does_not_where_that_is_settled(tmp_path, how):
    assert on_nfs(tmp_path, **how) == []


def test_check_warns_of_a_site_that_insists_on_user_namespaces(tmp_path):
    problems = on_nfs(tmp_path, after="CONDOR_HOOKS_PID_NAMESPACE = true")
    assert_only(problems, "namespace", "warning", "destroy the ACLs")
