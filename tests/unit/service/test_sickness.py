"""When a node calls itself sick. Here a slot is named after its user."""

import itertools
import time

from hypothesis import given
from hypothesis import strategies as st

from condor_hooks.condor.tools import ToolError
from condor_hooks.service.endings.sickness import SHORTAGE, Sickness
from condor_hooks.service.startd import Claim

_starters = ((pid, 0) for pid in itertools.count())


def _claim_of(slot):
    if slot == "gone":
        raise ToolError("no such slot")
    return Claim(slot, has_memory_limit=slot != "unlimited")


def harm(sickness, users, what="killed by tidy"):
    for user in users:
        sickness.note_harm(starter := next(_starters), user, what)
        sickness.wait_for_answer(starter)
        sickness.review()
    return sickness.attributes["CondorHooksSick"]


def test_three_users_in_a_row_make_it_sick_until_a_new_job_ends():
    sickness = Sickness(_claim_of)
    assert not harm(sickness, "ab")
    assert harm(sickness, "c", "stalled on /home")
    reason = "Jobs of 3 users in a row were killed by tidy, or stalled on /home."
    assert sickness.attributes["CondorHooksSickReason"] == reason
    sickness.note_exit(started_at=time.time() - 60)
    assert sickness.attributes["CondorHooksSick"]
    sickness.note_exit(started_at=time.time() + 1)
    assert set(sickness.attributes.values()) == {False, None}


def test_a_job_that_ends_by_itself_breaks_the_row():
    sickness = Sickness(_claim_of)
    harm(sickness, "ab")
    sickness.note_exit(started_at=0)
    assert not harm(sickness, "ca")


def test_neither_an_unknown_user_nor_a_shortage_without_limits_counts():
    assert not harm(Sickness(_claim_of), ["a", "b", "gone", "unlimited"], SHORTAGE)


@given(st.lists(st.sampled_from("ab"), max_size=12))
def test_fewer_users_neither_make_it_sick_nor_keep_it_so(users):
    assert not harm(Sickness(_claim_of), users)
    sickness = Sickness(_claim_of)
    harm(sickness, "abc")
    first = sickness.attributes
    harm(sickness, users, "killed by another")
    assert sickness.attributes == first
