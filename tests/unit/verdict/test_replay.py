"""`decide` and `why` on records from a real pool, where each case had brought its own cause about.

`scripts/benchmark scoreboard --only "v2 nested" --record` records them anew.
"""

import pytest

from condor_hooks.agreements import attributes
from condor_hooks.condor.ads import Ad
from condor_hooks.verdict import observations, words
from condor_hooks.verdict.decide import decide
from condor_hooks.verdict.history import History
from tests.helpers.jobads import RECORDED, printed

ADS = RECORDED / "lost-and-slow.long"
LINES = (RECORDED / "observations.txt").read_text().splitlines()
CASES = [eval(line, {**vars(observations), **vars(words)}) for line in LINES]


@pytest.mark.parametrize(("_name", "cause", "named", "inputs"), CASES, ids=[c[0] for c in CASES])
def test_recorded_observations_replay_to_the_true_cause(_name, cause, named, inputs):
    verdict = decide(*inputs, History())
    assert (verdict.exit_class, verdict.is_verified) == (cause, True)
    assert (verdict.action == "hold") == (cause == "OutOfMemory")
    assert named in str(attributes.of_verdict(verdict))


@pytest.mark.parametrize(
    ("case", "words"),
    [
        ("killed behind a script that ends with echo done", ["nightly-tidy", "may be incomplete"]),
        ("segfault behind echo done", ["payload died of SIGSEGV", "may be incomplete"]),
        ("illegal instruction, exit 1", ["this node's x86_64-v", "without -march=native"]),
        ("a pool's worker is killed, and the job hangs", ["the lost process is the likely cause"]),
        ("swaps", ["were in swap", "may run faster with `request_memory = "]),
        ("thrashes until it is removed", ["waited for memory", "'request_memory = 64'"]),
        ("fills the disk, cleans up and fails", ["The scratch disk became full"]),
        ("hangs on a mount until it is removed", ["/mnt/slow hung"]),
    ],
)
def test_why_shows_the_cause_in_a_recorded_ad(case, words):
    (ad,) = (Ad(text) for text in ADS.read_text().split("\n\n") if f'Case = "{case}"' in text)
    said = " ".join(printed("why", f"{ad.integer('ClusterId')}.0", ADS).split())
    assert [word for word in words if word not in said] == []
    assert said.count("may be incomplete") <= 1
