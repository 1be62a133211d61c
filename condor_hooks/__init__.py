"""Supervise HTCondor jobs and put the true cause of death in the job ad."""

__version__ = "0.4.0"


class quickimport:
    """The launchers of versions 0.1 and 0.2 import this, and call `enable`."""

    @staticmethod
    def enable() -> None:
        pass
