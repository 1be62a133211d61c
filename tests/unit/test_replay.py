"""`decide` on observations from a real pool, where each case had brought its own cause about.

`scripts/benchmark scoreboard --only "v2 nested" --record` records them anew.
"""

from pathlib import Path

import pytest

from condor_hooks.agreements import attributes
from condor_hooks.verdict import observations, words
from condor_hooks.verdict.decide import decide
from condor_hooks.verdict.history import History

LINES = (Path(__file__).parents[1] / "recorded/observations.txt").read_text().splitlines()
CASES = [eval(line, {**vars(observations), **vars(words)}) for line in LINES]


@pytest.mark.parametrize(("_name", "cause", "named", "inputs"), CASES, ids=[c[0] for c in CASES])
def test_recorded_observations_replay_to_the_true_cause(_name, cause, named, inputs):
    verdict = decide(*inputs, History())
    assert (verdict.exit_class, verdict.is_verified) == (cause, True)
    assert (verdict.action == "hold") == (cause == "OutOfMemory")
    assert named in str(attributes.of_verdict(verdict))
