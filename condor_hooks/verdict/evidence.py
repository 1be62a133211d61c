"""What is known about one run of a job. None means unknown, never zero."""

from __future__ import annotations

# Whose limit made the kernel kill.
OWN = "own"
INNER = "inner"  # a limit that the job set on part of itself
PARENT = "parent"
NODE = "node"
OUTSIDE = "outside"  # a parent's or the node's; only the kernel log tells which

# Where a signal came from.
FROM_JOB = "job"
FROM_KERNEL = "kernel"
FROM_HTCONDOR = "htcondor"
FROM_OOM_DAEMON = "oom-daemon"
FROM_OUTSIDE = "outside"


class Sender:
    def __init__(self, origin: str, description: str) -> None:
        self.origin = origin
        self.description = description


class Evidence:
    # How the main process ended.
    refusal: str = ""  # why we would not start it here
    start_error: str = ""
    start_errno: int = 0
    exit_code: int | None = None
    signal: int | None = None
    sender: Sender | None = None  # of that signal

    stop_signal: int | None = None  # the starter asked the job to stop
    stop_proven: bool = True
    oom_daemon: Sender | None = None  # it signalled some process of the job
    supervisor_lost: bool = False

    oom_kills: int | None = None
    oom_causes: frozenset[str] = frozenset()  # of every kill
    main_oom_cause: str = ""  # of the kill that took the main process
    oom_victim: str = ""
    survives_oom: bool = False  # OomPolicy is "continue"

    request_mb: int | None = None
    limit_mb: int | None = None
    peak_mb: int | None = None
    tmpfs_mb: int = 0
    timeline: str = ""

    strays: tuple[str, ...] = ()
    unkillable: tuple[str, ...] = ()
    escaped: int = 0

    notes: tuple[str, ...] = ()  # bad settings, and what could not be verified

    def __init__(self, **facts: object) -> None:
        for name, value in facts.items():
            if not hasattr(Evidence, name):
                raise TypeError(f"no such evidence: {name}")
            setattr(self, name, value)

    @property
    def fatal_oom_causes(self) -> frozenset[str]:
        """The causes of those kills that end the job."""
        return frozenset([self.main_oom_cause]) if self.survives_oom else self.oom_causes
