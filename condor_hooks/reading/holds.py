"""Why a job was held, removed or vacated, by the codes and the words in its ad."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

from condor_hooks.condor import vacates
from condor_hooks.protocol import attributes
from condor_hooks.reading import hold_reasons
from condor_hooks.reading.holdkinds import (
    FIRST_VACATE_CODE,
    STARTD_HELD_JOB,
    HoldKind,
    kind_by_code,
)
from condor_hooks.reading.jobad import JobAd, Status

ATTRIBUTES = (
    "HoldReason", "HoldReasonCode", "HoldReasonSubCode", "LastJobStatus",
    "LastHoldReason", "LastHoldReasonCode", "LastHoldReasonSubCode",
    "VacateReason", "VacateReasonCode", "VacateReasonSubCode", "RemoveReason", attributes.REASON,
)  # fmt: skip
_JOBS_POLICY = 3  # by which a carried supervisor holds


@dataclass(frozen=True)
class Hold:
    """A vacate has the same three parts, and a removal has only the reason."""

    code: int
    subcode: int
    reason: str
    # The reason is that of our own verdict, whose words are not to be parsed.
    is_ours: bool = False
    # These are the words of the event before a hold, which can say more than the hold's own.
    before: str = ""
    # The job's owner asked for it, and may have written anything. Only a site enforces limits so.
    is_owners: bool = False

    @property
    def by_code(self) -> HoldKind:
        return kind_by_code(self.code, self.subcode)

    @cached_property
    def reading(self) -> hold_reasons.Reading:
        if self.is_owners:
            return hold_reasons.Reading(HoldKind.REQUESTED)
        own = hold_reasons.read("" if self.is_ours else self.reason, self.by_code)
        if own.problem or not self.before:
            return own
        earlier = hold_reasons.read(self.before, own.kind)
        return earlier if earlier.problem and earlier.kind == own.kind else own

    @property
    def kind(self) -> HoldKind:
        return self.reading.kind

    @property
    def is_by_hand(self) -> bool:
        """Tells whether a command asked for it, whatever reason that gave."""
        return self.kind == HoldKind.REQUESTED or bool(hold_reasons.requester_in(self.reason))

    @property
    def is_for_an_oom(self) -> bool:
        """A site's policy can hold for memory too, but it goes by a polled figure."""
        return self.kind == self.by_code == HoldKind.MEMORY

    @property
    def ends_in_a_hold(self) -> bool:
        """Applies to a vacate."""
        return 0 < self.code < FIRST_VACATE_CODE and self.subcode > vacates.REQUEUE_SUBCODE


def _is_owners(job: JobAd, reason: str) -> bool:
    return hold_reasons.requester_in(reason) == job.owner


def _hold(job: JobAd, prefix: str) -> Hold | None:
    code, reason = job.integer(f"{prefix}ReasonCode"), job.text(f"{prefix}Reason")
    if not code and not reason:
        return None
    ours = job.text(attributes.REASON) if code in (STARTD_HELD_JOB, _JOBS_POLICY) else ""
    subcode = int(job.real(f"{prefix}ReasonSubCode") or 0)
    is_ours = bool(ours) and ours in reason
    return Hold(code or 0, subcode, reason, is_ours, is_owners=_is_owners(job, reason))


def last_hold(job: JobAd) -> Hold | None:
    """The schedd renames a hold's attributes when the job is released or removed."""
    hold = _hold(job, "Hold") or _hold(job, "LastHold")
    vacate = hold and last_vacate(job)
    if not hold or not vacate or vacate.reason in hold.reason:
        return hold
    # A shadow that fails on a plugin's message has its words only in the event before the hold.
    if hold_reasons.is_unsaid(hold.reason):
        return replace(hold, reason=vacate.reason)
    return replace(hold, before=vacate.reason)


def final_hold(job: JobAd) -> Hold | None:
    """Gives the hold that the job is under, or was under when it was removed."""
    if job.is_held:
        return last_hold(job) or Hold(0, 0, "")
    was_held = job.integer("LastJobStatus") in (Status.HELD, None)
    return last_hold(job) if job.status == Status.REMOVED and was_held else None


def last_vacate(job: JobAd) -> Hold | None:
    is_an_earlier_runs = job.time("LastVacateTime") and not job.vacated
    return None if is_an_earlier_runs else _hold(job, "Vacate")


def forced_removal(job: JobAd) -> Hold | None:
    """Gives a removal that a policy made, and None for one that was asked for or has no reason."""
    reason = job.text("RemoveReason")
    removal = Hold(0, 0, reason, is_owners=_is_owners(job, reason))
    is_meant = hold_reasons.is_unsaid(removal.reason) or removal.kind == HoldKind.REQUESTED
    return None if is_meant else removal
