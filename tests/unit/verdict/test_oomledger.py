import pytest
from hypothesis import given
from hypothesis import strategies as st

from condor_hooks.verdict.oomledger import WINDOW_S, OomLedger
from condor_hooks.verdict.words import OomLimit

OWN, INNER, PARENT, _, OUTSIDE = OomLimit


def counts(**moved):
    return {"kills": 0, "own": 0, "slot": 0, "parent": 0, "inner": 0, **moved}


@pytest.mark.parametrize(
    ("moved", "slot_is_ours", "cause"),
    [
        ({"own": 1}, True, OWN),
        ({"own": 1, "inner": 1, "parent": 1}, True, OWN),
        ({"slot": 1}, True, OWN),
        ({"slot": 1}, False, PARENT),
        ({"parent": 1}, True, PARENT),
        ({"inner": 1}, True, INNER),
        ({}, True, OUTSIDE),
    ],
)
def test_a_kill_belongs_to_the_nearest_limit_that_ran_out(moved, slot_is_ours, cause):
    ledger = OomLedger(slot_is_ours)
    assert ledger.observe(counts(kills=2, **moved), 0) == 2
    assert (ledger.kills, ledger.limits, ledger.limit_of_recent_kill(0)) == (2, {cause}, cause)


@pytest.mark.parametrize(("delay", "cause"), [(WINDOW_S, OWN), (WINDOW_S + 1, OUTSIDE)])
def test_an_oom_that_killed_nothing_explains_a_later_kill_only_for_a_while(delay, cause):
    ledger = OomLedger()
    assert ledger.observe(counts(own=1), 100) == 0
    assert ledger.limits == frozenset()
    ledger.observe(counts(own=1, kills=1), 100 + delay)
    assert ledger.limits == {cause}


def test_counts_left_by_an_earlier_job_are_not_this_ones():
    ledger = OomLedger()
    ledger.restart(counts(kills=3, slot=3))
    ledger.observe(counts(kills=4, slot=3), 0)
    assert (ledger.kills, ledger.limits) == (1, {OUTSIDE})


def test_kills_add_up_across_a_cgroup_that_was_made_again():
    ledger = OomLedger()
    ledger.observe(counts(kills=2, inner=2), 0)
    ledger.restart(counts())
    ledger.observe(counts(kills=1, own=1), 60)
    assert (ledger.kills, ledger.limits) == (3, {INNER, OWN})


def test_an_old_kill_does_not_explain_the_main_processs_death():
    ledger = OomLedger()
    ledger.observe(counts(kills=1, own=1), 0)
    assert ledger.limit_of_recent_kill(WINDOW_S + 1) is None


@given(st.lists(st.tuples(st.integers(0, 9), st.integers(0, 9), st.integers(0, 9)), max_size=12))
def test_no_kill_is_counted_twice_or_called_own_without_proof(readings):
    ledger = OomLedger()
    new = [
        ledger.observe(counts(kills=kills, parent=parent, inner=inner), now)
        for now, (kills, parent, inner) in enumerate(readings)
    ]
    assert sum(new) == ledger.kills == max((row[0] for row in readings), default=0)
    assert OWN not in ledger.limits
