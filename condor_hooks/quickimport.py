"""Launchers written by versions 0.1 and 0.2 call `enable` before they import their program."""


def enable() -> None:
    """Python's own import system needs no preparation."""
