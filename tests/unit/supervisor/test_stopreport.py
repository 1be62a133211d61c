import pytest

from condor_hooks.supervisor import stopreport


@pytest.mark.parametrize(
    ("lines", "by_schedd"),
    [
        (
            ["1: Called deactivate_claim()", "1: Changing state and activity: A/B -> Preempting/V"],
            True,
        ),
        (
            ["1: Changing state and activity: A/B -> Preempting/V", "1: Called deactivate_claim()"],
            False,
        ),
        (["1: Called deactivate_claim()", "1: Got activate_claim request"], None),
        (["11: Called deactivate_claim()"], None),
    ],
)
def test_the_startds_log_tells_who_began_to_stop_the_job(lines, by_schedd):
    log = "".join(f"12/26/26 17:01:15 slot1_{line}\n" for line in lines)
    assert stopreport.schedd_has_asked(log, "slot1_1") is by_schedd
