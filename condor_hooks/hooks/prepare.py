"""The Python half of the prepare hook of versions 0.1 and 0.2."""

from collections.abc import Mapping


def main(_written: Mapping[str, str]) -> None:
    """That Python has started is all that the hook needs to learn. The wrapper itself sends a job
    back to the queue if the node service cannot give it a memory limit."""
