"""Importing our own modules in half the time, for the processes that every job waits for.

Searching, locking and describing a module takes Python longer than running one of ours. This goes
straight to the cached bytecode, checks it against the source as Python would, and leaves every
other case to Python. It takes no locks, so it is not for a process with threads.
"""

from __future__ import annotations

import builtins
import gc
import marshal
import posix
import sys
from _frozen_importlib_external import MAGIC_NUMBER

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence
    from types import CodeType, ModuleType

_python_import = builtins.__import__


def _cached_code(folder: str, stem: str) -> CodeType | None:
    """None unless it was compiled from the source as that is now. PEP 552 has the format."""
    cache = f"{folder}/__pycache__/{stem}.{sys.implementation.cache_tag}.pyc"
    try:
        source = posix.stat(f"{folder}/{stem}.py")
        fd = posix.open(cache, posix.O_RDONLY)
        try:
            data = posix.read(fd, posix.fstat(fd).st_size)
        finally:
            posix.close(fd)
    except OSError:
        return None
    stamp = (int(source.st_mtime) & 0xFFFFFFFF) << 32 | source.st_size << 64
    if not data.startswith(MAGIC_NUMBER + stamp.to_bytes(12, "little")):
        return None
    code: CodeType = marshal.loads(data[16:])
    return code


def _load(name: str) -> ModuleType | None:
    """Each name of two parts is taken for a package, and each longer one for a module."""
    if name in sys.modules:
        return sys.modules[name]
    outer, _, stem = name.rpartition(".")
    parent = _load(outer)
    if not parent or not hasattr(parent, "__path__"):
        return None
    module, folder = type(sys)(name), parent.__path__[0]
    if "." not in outer:
        folder, stem = f"{folder}/{stem}", "__init__"
        module.__path__ = [folder]
    code = _cached_code(folder, stem)
    if not code:
        return None
    module.__file__ = f"{folder}/{stem}.py"
    sys.modules[name] = module
    try:
        exec(code, vars(module))
    except BaseException:
        del sys.modules[name]
        raise
    setattr(parent, name.rpartition(".")[2], module)
    return module


def _import(
    name: str,
    globals: Mapping[str, object] | None = None,
    locals: Mapping[str, object] | None = None,
    fromlist: Sequence[str] | None = (),
    level: int = 0,
) -> ModuleType:
    if name.startswith("condor_hooks.") and not level and (module := _load(name)):
        absent = [member for member in fromlist or () if not hasattr(module, member)]
        if fromlist and all(_load(f"{name}.{member}") for member in absent):
            return module
    return _python_import(name, globals, locals, fromlist or (), level)


def enable() -> None:
    gc.set_threshold(20_000)  # Loading our modules makes no garbage to look for.
    builtins.__import__ = _import
