"""What each part may load. A fresh interpreter tells, and the source covers lazy imports."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

import condor_hooks

PACKAGE = Path(condor_hooks.__file__).parent


def modules_of(*parts):
    files = (file for part in parts for file in (PACKAGE / part).glob("[!_]*.py"))
    return [f"condor_hooks.{file.parent.name}.{file.stem}" for file in files]


def loaded_by(modules, with_site_packages=False):
    code = f"import sys; sys.path.append({str(PACKAGE.parent)!r}); import {', '.join(modules)}"
    flags = "-I" if with_site_packages else "-IS"
    command = [sys.executable, flags, "-c", f"{code}; print(*sys.modules)"]
    return set(subprocess.check_output(command, text=True).split())


def imported_in(*parts):
    found = set()
    for file in (file for part in parts for file in (PACKAGE / part).glob("*.py")):
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Import):
                found.update(alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                found.update(f"{node.module}.{alias.name}" for alias in node.names)
    return found


def our_parts(names):
    return {name.split(".")[1] for name in names if name.startswith("condor_hooks.")}


def test_the_verdict_imports_neither_the_kernel_nor_the_condor_layer():
    assert our_parts(loaded_by(modules_of("verdict")) | imported_in("verdict")) == {"verdict"}


def test_the_supervisor_and_the_hooks_need_only_the_standard_library():
    parts = ("supervisor", "hooks", "kernel", "condor", "verdict")
    others = {name.split(".")[0] for name in imported_in(*parts)} - {"condor_hooks", "__future__"}
    # Without site-packages, anything else fails to import.
    assert our_parts(loaded_by([*modules_of(*parts), *others])) == set(parts)


@pytest.mark.parametrize("module", ["wrapper", "run", "standalone"])
def test_no_job_waits_for_the_slow_parts_of_the_standard_library(module):
    slow = {
        "os",
        "re",
        "enum",
        "typing",
        "dataclasses",
        "subprocess",
        "json",
        "socket",
        "signal",
        "ctypes",
    }
    assert loaded_by([f"condor_hooks.supervisor.{module}"]) & slow == set()


def test_an_execute_nodes_commands_do_without_the_report_extra():
    commands = [f"condor_hooks.cli.{name}" for name in ("main", "check", "configure", "run")]
    assert loaded_by(commands, with_site_packages=True) & {"htcondor2", "classad2", "rich"} == set()
