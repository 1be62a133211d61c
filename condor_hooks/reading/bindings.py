"""The errors of HTCondor's Python bindings."""

from __future__ import annotations

from types import ModuleType


def errors_of(module: ModuleType) -> tuple[type[Exception], ...]:
    """The package runs on the distribution's bindings, and before 24.0 they raise built-in ones."""
    own = (getattr(module, name, None) for name in ("HTCondorException", "ClassAdException"))
    return (*filter(None, own), KeyError, OSError, RuntimeError, ValueError)
