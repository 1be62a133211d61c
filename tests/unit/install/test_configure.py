"""`condor-hooks configure --dir`, as when an image is built: HTCondor is not on the PATH."""

import json
import os
import re
import subprocess
import sys
from types import SimpleNamespace

import pytest

from condor_hooks.cli.main import group, main
from condor_hooks.errors import UserError
from condor_hooks.install import profiles, render


@pytest.fixture
def configure(monkeypatch, capsys, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path / "nothing"))
    monkeypatch.delenv("CONDOR_CONFIG", raising=False)

    def call(*arguments, folder=tmp_path):
        where = ["--dir", str(folder)] if folder else []
        monkeypatch.setattr(sys, "argv", ["condor-hooks", "configure", *arguments, *where])
        status = main()
        out, err = capsys.readouterr()
        return SimpleNamespace(status=status, out=out, err=err)

    return call


def snapshot(folder):
    return {path: path.stat().st_ino for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("node", "service", "profile", "why"),
    [
        ({}, True, "nested", "cgroup v2"),
        ({"version": (23, 9, 6)}, True, "nested", "hooks stay off"),
        ({"is_root": False}, True, "unprivileged", "not root"),
        ({"cgroup_version": 1}, True, "managed", "cgroup v1"),
        ({"cgroup_version": 1}, False, "nested", "will not be watched"),
        ({"cgroup_version": 1, "has_gpus": True}, True, "nested", "GPUs"),
        ({"cgroup_version": 0}, True, "nested", "no memory controller"),
    ],
)
def test_the_profile_suits_the_node(node, service, profile, why):
    usual = {"is_root": True, "cgroup_version": 2, "has_gpus": False, "version": (25, 0, 13)}
    choice = profiles.choose(SimpleNamespace(has_condor=True, **{**usual, **node}), None, service)
    assert (choice.profile, choice.service) == (profile, service and profile != "unprivileged")
    assert why in choice.why


def test_managed_is_refused_without_a_memory_controller():
    with pytest.raises(UserError, match="memory controller"):
        profiles.choose(SimpleNamespace(has_condor=True, cgroup_version=0), "managed", True)


@pytest.mark.parametrize("role", [["execute", "--profile", "MANAGED"], ["submit"]])
def test_dry_run_write_repeat_and_undo(configure, tmp_path, role):
    planned = json.loads(configure(*role, "--dry-run", "--json").out)["written"]
    assert list(tmp_path.iterdir()) == []
    assert "condor_reconfig" in configure(*role).out
    written = snapshot(tmp_path)
    assert sorted(map(str, written)) == sorted(planned)
    assert planned[-1].endswith(".conf")

    assert "Nothing to change" in configure(*role).out
    assert "Would remove" in configure(*role, "--undo", "--dry-run").out
    assert snapshot(tmp_path) == written
    launchers = planned[:-1] if role[0] == "execute" else planned[:1]  # jobs still use them
    removed = json.loads(configure(*role, "--undo", "--json").out)["removed"]
    assert sorted(removed + launchers) == sorted(planned)
    assert sorted(map(str, snapshot(tmp_path))) == sorted(launchers)
    assert all(any(path.iterdir()) for path in tmp_path.rglob("*") if path.is_dir())
    assert "Nothing to change" in configure(*role, "--undo").out


def test_everyone_can_use_what_is_written_whatever_the_umask(configure, tmp_path):
    umask = os.umask(0o077)
    try:
        configure("execute", "--profile", "nested", folder=tmp_path / "new")
    finally:
        os.umask(umask)
    modes = {(path.suffix == ".conf", path.stat().st_mode & 0o777) for path in tmp_path.rglob("*")}
    assert modes == {(True, 0o644), (False, 0o755)}


def test_only_a_damaged_file_is_written_again_and_the_wrapper_starts_in_any_environment(
    configure, tmp_path
):
    command = ("execute", "--profile", "nested", "--no-service", "--json")
    configure(*command)
    wrapper = tmp_path / render.LAUNCHER_FOLDER / "nested" / "job-wrapper"
    assert not wrapper.with_name("node-service").exists()
    wrapper.write_bytes(b"\xff")
    assert json.loads(configure(*command).out)["written"] == [str(wrapper)]
    environment = {"PYTHONHOME": "/nowhere", "LD_LIBRARY_PATH": "/a b:${X}", "LC_ALL": "xx"}
    done = subprocess.run([wrapper], env=environment, capture_output=True, check=False)
    assert b"USER_JOB_WRAPPER" in done.stderr


@pytest.mark.parametrize(
    ("arguments", "folder", "status", "message"),
    [
        (["execute", "--profile", "managed", "--no-service"], "d", 1, "drop --no-service"),
        (["execute", "--profile", "nestd"], "d", 2, "nested"),
        (["execute"], "two words", 1, "without spaces"),
        (["submit"], "/dev/null/d", 1, "/dev/null"),
        (["submit"], None, 1, "give --dir"),
    ],
)
def test_a_mistake_gets_one_line_and_changes_nothing(
    configure, tmp_path, arguments, folder, status, message
):
    done = configure(*arguments, folder=folder and tmp_path / folder)
    assert (done.status, done.out, done.err.count("\n")) == (status, "", 1)
    assert message in done.err
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("kernel", "status"),
    [("4.19.0-27-amd64", 1), ("4.18.0-553.el8_10.x86_64", 0), ("5.14.0-570", 0)],
)
def test_a_first_line_that_the_kernel_would_cut_is_refused(configure, monkeypatch, kernel, status):
    monkeypatch.setattr(os, "uname", lambda: SimpleNamespace(release=kernel))
    monkeypatch.setattr(sys, "executable", "/opt/software/python/3.12.4/bin/python3.12")
    done = configure("execute", "--dry-run")
    assert (done.status, "at most 27 bytes" in done.err) == (status, bool(status))


def test_a_config_file_with_a_comment_in_latin_1_is_replaced(configure, tmp_path):
    (tmp_path / render.EXECUTE_FILE).write_bytes(b"# ge\xe4ndert\n")
    assert configure("execute").status == 0
    assert (tmp_path / render.EXECUTE_FILE).read_text().startswith("## Written by")


def test_a_script_learns_whether_anything_changed(configure):
    command = ("execute", "--exit-code", "--json")
    told = [configure(*command, *more) for more in (["--dry-run"], [], [], ["--undo"], ["--undo"])]
    assert [done.status for done in told] == [3, 3, 0, 3, 0]
    assert [json.loads(done.out)["changed"] for done in told] == [True, True, False, True, False]


def test_the_launchers_leave_the_config_folder(configure, tmp_path, monkeypatch):
    (libexec := tmp_path / "libexec").mkdir()
    monkeypatch.setattr(render, "SYSTEM_CONFIG", tmp_path)
    monkeypatch.setattr(render, "SYSTEM_LIBEXEC", libexec)
    configure("execute", "--profile", "nested")
    home = libexec / "condor-hooks/nested"
    assert f"CONDOR_HOOKS_DIR = {home}\n" in (tmp_path / render.EXECUTE_FILE).read_text()
    assert (home / "job-wrapper").exists()


def test_the_install_page_lists_every_file_that_is_written(configure):
    page = render.shipped("docs/install.md").read_text()
    told = (
        configure(*role, "--json") for role in (["execute", "--profile", "managed"], ["submit"])
    )
    names = {os.path.basename(path) for done in told for path in json.loads(done.out)["written"]}
    names = {re.sub(r"-[0-9a-f]{12}$", "-DIGEST", name) for name in names}
    assert {name for name in names if name not in page} == set()


def test_the_man_page_has_every_option():
    page = render.shipped("packaging/condor-hooks.1").read_text().replace("\\-", "-")
    commands = [group.get_command(None, name) for name in group.list_commands(None)]
    commands += [sub for command in commands for sub in getattr(command, "commands", {}).values()]
    options = {o for command in commands for one in command.params for o in one.opts if "--" in o}
    assert {option for option in options if f"\\fB{option}\\fR" not in page} == set()
