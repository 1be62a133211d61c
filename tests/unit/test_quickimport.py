"""The quick way to our modules gives what Python's own would, in a package made for the test."""

import compileall
import os
import shutil
import subprocess
import sys
from py_compile import PycInvalidationMode

import pytest

from condor_hooks import quickimport
from tests.unit.test_imports import PACKAGE

ENABLED = "from condor_hooks import quickimport; quickimport.enable()\n"
# Only Python's way gives a module a spec.
VALUE_AND_WAY = "from condor_hooks.part import leaf; print(leaf.VALUE, bool(leaf.__spec__))"


def compile_all(folder, mode=PycInvalidationMode.TIMESTAMP):
    assert compileall.compile_dir(folder, quiet=1, force=True, invalidation_mode=mode)


def printed(package, code):
    start = f"import sys; sys.path.append({str(package.parent)!r})\n"
    command = [sys.executable, "-ISB", "-c", start + ENABLED + code]
    return subprocess.check_output(command, text=True).strip()


@pytest.fixture
def package(tmp_path):
    folder = tmp_path / "condor_hooks"
    (folder / "part").mkdir(parents=True)
    shutil.copy(quickimport.__file__, folder)
    for name in ("__init__", "part/__init__"):
        (folder / f"{name}.py").touch()
    (folder / "part/leaf.py").write_text("VALUE = 1")
    (folder / "part/broken.py").write_text("1 / 0")
    (folder / "single.py").write_text("VALUE = 3")
    compile_all(folder)
    return folder


def test_current_bytecode_is_loaded_directly(package):
    assert printed(package, VALUE_AND_WAY) == "1 False"


@pytest.mark.parametrize(("value", "seconds_later"), [(2, 1), (2, -1), (22, 0)])
def test_an_upgraded_source_wins_over_its_old_bytecode(package, value, seconds_later):
    source = package / "part/leaf.py"
    changed = source.stat().st_mtime + seconds_later
    source.write_text(f"VALUE = {value}")
    os.utime(source, (changed, changed))
    assert printed(package, VALUE_AND_WAY) == f"{value} True"


@pytest.mark.parametrize("fault", ["missing", "empty", "another Python's", "by hash"])
def test_other_bytecode_is_left_to_python(package, fault):
    (cache,) = package.glob("part/__pycache__/leaf.*")
    if fault == "missing":
        cache.unlink()
    elif fault == "by hash":
        compile_all(package, PycInvalidationMode.CHECKED_HASH)
    else:
        cache.write_bytes(b"" if fault == "empty" else b"??" + cache.read_bytes()[2:])
    assert printed(package, VALUE_AND_WAY) == "1 True"


def test_every_form_of_import_works(package):
    code = """
import condor_hooks.part.leaf
from condor_hooks.part.leaf import VALUE
from condor_hooks.single import VALUE as other
print(condor_hooks.part.leaf.VALUE, VALUE, other, condor_hooks.part.leaf.__file__)
"""
    assert printed(package, code) == f"1 1 3 {package}/part/leaf.py"


@pytest.mark.parametrize(
    ("statement", "error"),
    [
        ("import condor_hooks.part.broken", "ZeroDivisionError"),
        ("import condor_hooks.part.absent", "ModuleNotFoundError"),
        ("from condor_hooks.part.leaf import absent", "ImportError"),
    ],
)
def test_a_failed_import_fails_each_time(package, statement, error):
    attempt = f"try: {statement}\nexcept Exception as error: print(type(error).__name__)\n"
    assert printed(package, attempt * 2).split() == [error, error]


def test_the_whole_supervisor_comes_the_quick_way(tmp_path):
    package = shutil.copytree(PACKAGE, tmp_path / "condor_hooks")
    compile_all(package)
    code = """
from condor_hooks.supervisor import run, standalone, wrapper
print(*(name for name, one in sys.modules.items() if "condor_hooks." in name and one.__spec__))
"""
    assert printed(package, code) == "condor_hooks.quickimport"
