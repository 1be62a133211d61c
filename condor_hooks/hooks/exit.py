"""The exit hook that version 0.1 configured. Its launchers call this until `configure` is run."""

from collections.abc import Mapping


def main(_written: Mapping[str, str]) -> None:
    """The node service gives the verdict on a job whose supervisor was killed with it."""
