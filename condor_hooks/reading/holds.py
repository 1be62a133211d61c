"""HTCondor's reasons to hold or vacate a job. The codes are those of condor_holdcodes.h."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum

from condor_hooks.reading.jobad import JobAd, Status
from condor_hooks.verdict import rules

ATTRIBUTES = (
    "HoldReason", "HoldReasonCode", "HoldReasonSubCode", "LastJobStatus",
    "LastHoldReason", "LastHoldReasonCode", "LastHoldReasonSubCode",
    "VacateReason", "VacateReasonCode", "VacateReasonSubCode",
)  # fmt: skip

FIRST_VACATE_CODE = 1000
STARTD_HELD_JOB = 21
OUT_OF_RESOURCES = 34
EXECUTE_DURATION_EXCEEDED = 47
_DISK_SUBCODE = 104


class HoldKind(str, Enum):
    """Each value is the kind's name in a report."""

    REQUESTED = "on request"
    JOB_POLICY = "the job's own policy"
    SITE_POLICY = "the submit node's policy"
    NODE_POLICY = "the execute node's policy"
    MEMORY = "memory"
    DISK = "disk"
    RUN_TIME = "run-time limit"
    START = "failed start"
    INPUT = "input transfer"
    OUTPUT = "output transfer"
    TRANSFER_SIZE = "transfer size limit"
    PATH = "unusable file or folder"
    CONTAINER = "container"
    CREDENTIAL = "credential or account"
    NODE_SCRIPT = "a script of the site"
    OTHER = "other"


_CODES = {
    HoldKind.REQUESTED: (1, 15, 16),
    HoldKind.JOB_POLICY: (3, 5),
    HoldKind.SITE_POLICY: (26, 27),
    HoldKind.NODE_POLICY: (STARTD_HELD_JOB,),
    HoldKind.RUN_TIME: (46, EXECUTE_DURATION_EXCEEDED),
    HoldKind.START: (6,),
    HoldKind.INPUT: (13,),
    HoldKind.OUTPUT: (12,),
    HoldKind.TRANSFER_SIZE: (32, 33),
    HoldKind.PATH: (7, 8, 9, 10, 14, 22),
    HoldKind.CONTAINER: (35, 45),
    HoldKind.CREDENTIAL: (4, 23, 49),
    HoldKind.NODE_SCRIPT: (19, 43, 44, 48),
}
_KINDS = {code: kind for kind, codes in _CODES.items() for code in codes}

# Each of these follows "was vacated".
VACATE_CAUSES = {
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
}


@dataclass(frozen=True)
class Hold:
    code: int
    subcode: int
    reason: str

    @property
    def kind(self) -> HoldKind:
        if self.code in (STARTD_HELD_JOB, OUT_OF_RESOURCES):
            if self.subcode == _DISK_SUBCODE:
                return HoldKind.DISK
            # Before HTCondor 24 the starter's own memory hold has no subcode.
            is_old_form = (self.code, self.subcode) == (OUT_OF_RESOURCES, 0)
            if self.subcode == rules.MEMORY_HOLD_SUBCODE or is_old_form:
                return HoldKind.MEMORY
        return _KINDS.get(self.code, HoldKind.OTHER)


def _hold(job: JobAd, prefix: str) -> Hold | None:
    code, reason = job.integer(f"{prefix}ReasonCode"), job.text(f"{prefix}Reason")
    if not code and not reason:
        return None
    return Hold(code or 0, job.integer(f"{prefix}ReasonSubCode") or 0, reason)


def last_hold(job: JobAd) -> Hold | None:
    """The schedd renames a hold's attributes when the job is released or removed."""
    return _hold(job, "Hold") or _hold(job, "LastHold")


def final_hold(job: JobAd) -> Hold | None:
    """Gives the hold that the job is under, or was under when it was removed."""
    if job.status == Status.HELD:
        return last_hold(job) or Hold(0, 0, "")
    was_held = job.integer("LastJobStatus") in (Status.HELD, None)
    return last_hold(job) if job.status == Status.REMOVED and was_held else None


def last_vacate(job: JobAd) -> Hold | None:
    """A vacate has a code, a subcode and a reason, as a hold has."""
    is_an_earlier_runs = job.time("LastVacateTime") and not job.vacated
    return None if is_an_earlier_runs else _hold(job, "Vacate")
