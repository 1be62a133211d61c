"""What a hold, a removal or a vacate can be about, and what HTCondor's codes say of that.

The codes are those of condor_holdcodes.h.
"""

from __future__ import annotations

from enum import Enum

from condor_hooks.verdict import rules

FIRST_VACATE_CODE = 1000
STARTD_HELD_JOB = 21
OUT_OF_RESOURCES = 34
_DISK_SUBCODE = 104


class HoldKind(str, Enum):
    """Each value is the kind's name in a report."""

    REQUESTED = "on request"
    JOB_POLICY = "the job's own policy"
    SITE_POLICY = "the submit node's policy"
    NODE_POLICY = "the execute node's policy"
    MEMORY = "memory"
    DISK = "disk"
    CPUS = "cores"
    RUN_TIME = "run-time limit"
    RESTARTS = "too many starts"
    WAITING = "too long in the queue"
    START = "failed start"
    INPUT = "input transfer"
    OUTPUT = "output transfer"
    TRANSFER_SIZE = "transfer size limit"
    CHECKPOINT = "checkpoint"
    PATH = "unusable file or folder"
    CONTAINER = "container"
    CREDENTIAL = "credential or account"
    NODE_SCRIPT = "a script of the site"
    NODE = "a failure of the node"
    OTHER = "other"


POLICIES = (HoldKind.JOB_POLICY, HoldKind.SITE_POLICY, HoldKind.NODE_POLICY)
LIMITS = (HoldKind.MEMORY, HoldKind.DISK, HoldKind.CPUS, HoldKind.RUN_TIME)

_CODES = {
    HoldKind.REQUESTED: (1, 15, 16),
    HoldKind.JOB_POLICY: (3, 5),
    HoldKind.SITE_POLICY: (26, 27),
    HoldKind.NODE_POLICY: (STARTD_HELD_JOB,),
    HoldKind.RUN_TIME: (46, 47),
    HoldKind.START: (6,),
    HoldKind.INPUT: (13,),
    HoldKind.OUTPUT: (12,),
    HoldKind.TRANSFER_SIZE: (32, 33),
    HoldKind.CHECKPOINT: (36,),
    HoldKind.PATH: (7, 8, 9, 10, 14, 22),
    HoldKind.CONTAINER: (35, 45),
    HoldKind.CREDENTIAL: (4, 23, 49),
    HoldKind.NODE_SCRIPT: (19, 43, 44, 48),
}
_KINDS = {code: kind for kind, codes in _CODES.items() for code in codes}
_KINDS_BY_SUBCODE = {
    (STARTD_HELD_JOB, rules.MEMORY_HOLD_SUBCODE): HoldKind.MEMORY,
    (STARTD_HELD_JOB, _DISK_SUBCODE): HoldKind.DISK,
    (OUT_OF_RESOURCES, rules.MEMORY_HOLD_SUBCODE): HoldKind.MEMORY,
    (OUT_OF_RESOURCES, _DISK_SUBCODE): HoldKind.DISK,
    # Before 24.0.12 the hold for a full LVM volume has this code too. Only its words differ.
    (OUT_OF_RESOURCES, 0): HoldKind.MEMORY,
}

# A run that is vacated with one of these codes never reached its program.
REFUSED_STARTS = (1003, 1006, 1024, *range(1026, 1037))
# The reason of these vacates is the starter's or the shadow's own error message.
DAEMON_ERRORS = (1002, 1007)

# Each of these follows "was vacated".
VACATE_CAUSES = {
    12: "because its output could not be transferred",
    13: "because its input could not be transferred",
    1000: "by its own periodic_vacate",
    1001: "by the submit node's policy",
    1002: "because its shadow failed",
    1003: "before it had started",
    1004: "by condor_vacate_job",
    1006: "because its slot refused it",
    1007: "because its starter failed",
    1008: "because the submit node lost contact with its node",
    1009: "because its slot's claim was deactivated",
    1010: "by condor_vacate",
    1011: "by its node's PREEMPT policy",
    1012: "because its node's startd failed",
    1013: "because HTCondor on its node was shut down",
    1014: "because its node was drained",
    1015: "because its slot was merged with others",
    1016: "because its node went to sleep",
    1017: "because its slot's claim was released",
    1018: "for a job that its node ranks higher",
    1019: "for a user with a better priority",
    1021: "because its container failed",
    1022: "by its schedd",
    1024: "because its scratch folder could not be made",
    1025: "after a checkpoint",
    1026: "before it had started, because its slot found an attribute of it missing or invalid",
    1027: "before it had started, because its slot no longer matched it",
    1028: "before it had started, because its slot was still cleaning up after another job",
    1029: "before it had started, because its slot's claim had outlived CLAIM_WORKLIFE",
    1030: "before it had started, because its slot's claim was preempted",
    1031: "before it had started, because its slot was broken",
    1032: "before it had started, because its slot was not idle",
    1033: "before it had started, because its slot was no longer claimed",
    1034: "before it had started, because its node did not know the claim",
    1035: "before it had started, because its slot's claim had been used up",
    1036: "before it had started, because its slot was unhealthy",
    1037: "because its node was moved to another schedd",
}


def kind_by_code(code: int, subcode: int) -> HoldKind:
    return _KINDS_BY_SUBCODE.get((code, subcode)) or _KINDS.get(code, HoldKind.OTHER)
