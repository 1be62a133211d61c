import pytest
from hypothesis import given
from hypothesis import strategies as st

from condor_hooks.condor import ads
from condor_hooks.verdict import timeline
from condor_hooks.verdict.timeline import Timeline
from tests.helpers.strategies import hostile_text


def sampled(*samples, earlier=""):
    line = Timeline(earlier)
    for seconds, megabytes in samples:
        line.add(seconds, megabytes)
    return line


def test_without_a_sample_the_peak_is_unknown():
    assert (Timeline().peak, str(Timeline())) == (None, "")


def test_a_span_keeps_its_peak_and_a_gap_repeats_the_last():
    assert str(sampled((0.1, 5), (0.5, 9), (0.9, 2), (3, 4))) == "1:9,9,9,4"


def test_the_span_doubles_when_the_points_run_out():
    full = sampled(*((n, n) for n in range(64)))
    assert timeline.parse(str(full)) == (1, list(range(64)))
    full.add(64, 0)
    assert timeline.parse(str(full)) == (2, [*range(1, 64, 2), 0])


def test_after_a_checkpoint_it_goes_on_where_it_stopped():
    assert str(sampled((0, 3), (2, 4), earlier="2:70,8")) == "2:70,8,3,4"


@given(st.lists(st.tuples(st.floats(0, 1e8), st.integers(0, 10**8)), min_size=1, max_size=30))
def test_any_run_fits_one_value_and_loses_no_peak(samples):
    line = sampled(*sorted(samples))
    span, points = timeline.parse(str(line))
    assert len(points) <= timeline.MAX_POINTS
    assert ads.harmless(str(line)) == str(line)
    assert line.peak == max(megabytes for _, megabytes in samples)
    assert all(points[int(seconds) // span] >= megabytes for seconds, megabytes in samples)


@pytest.mark.parametrize("text", ["", "1:", ":1", "1:2,", "1:-2", "1:\u0663", "1:" + "9" * 5000])
def test_what_is_no_timeline_reads_as_empty(text):
    assert timeline.parse(text) == (0, [])


@given(hostile_text | st.text("019:,", max_size=20))
def test_any_earlier_text_can_be_continued(earlier):
    assert timeline.parse(str(sampled((1, 7), earlier=earlier)))[1][-1] >= 7
