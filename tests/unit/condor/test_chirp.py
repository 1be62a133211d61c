import classad2
import pytest
from hypothesis import given
from hypothesis import strategies as st

from condor_hooks.condor import ads, chirp
from condor_hooks.condor.chirp import Chirp, ChirpError, read_address
from tests.helpers.chirpserver import LINE_MAX, VALUE_MAX, chirp_server, words
from tests.helpers.strategies import hostile_text


@given(hostile_text, st.integers(1, 1000))
def test_any_text_is_one_word_that_the_starter_accepts(piece, repeats):
    line = chirp.escape(ads.unparse(piece * repeats)).encode()
    (word,) = words(line)
    assert b"\n" not in line and b"\0" not in line
    assert len(line) < LINE_MAX - 100 and len(word) <= VALUE_MAX
    assert classad2.ExprTree(word.decode()).eval() == ads.harmless(piece * repeats)


@given(st.text("a \\", min_size=1))
def test_spaces_and_backslashes_survive_escaping(text):
    assert words(chirp.escape(text).encode()) == [text.encode()]


def test_requests_follow_the_cookie_in_order_even_after_the_job_deleted_the_address(tmp_path):
    with chirp_server(tmp_path / "config") as requests:
        port = Chirp(read_address(str(tmp_path / "config")))
        (tmp_path / "config").unlink()
        port.set_delayed({"ChirpA": "two words\ncookie x", "ChirpB": None})
        port.set_now({"ChirpC": 3})
        port.log_event("it ended")
    cookie = ["cookie", "secret"]
    assert requests == [
        cookie,
        ["set_job_attr_delayed", "ChirpA", '"two words?cookie x"'],
        ["set_job_attr_delayed", "ChirpB", "undefined"],
        cookie,
        ["set_job_attr", "ChirpC", "3"],
        cookie,
        ["ulog", "it ended"],
    ]


@pytest.mark.parametrize(
    ("reply", "message"),
    [(b"-1\n", "refused set_job_attr_delayed"), (b"1\n", "refused"), (b"", "no answer")],
)
def test_a_refusal_or_a_hang_up_is_an_error(tmp_path, reply, message):
    def answer(request):
        return b"0\n" if request[0] == "cookie" else reply

    with chirp_server(tmp_path / "config", answer), pytest.raises(ChirpError, match=message):
        Chirp(read_address(str(tmp_path / "config"))).set_delayed({"ChirpA": 1})


@pytest.mark.parametrize("text", [b"", b"one two", b"host port cookie", b"\xff\xfe"])
def test_a_damaged_address_file_is_an_error_that_names_the_knob(tmp_path, text):
    (tmp_path / "config").write_bytes(text)
    with pytest.raises(ChirpError, match="ENABLE_CHIRP"):
        Chirp(read_address(str(tmp_path / "config"))).set_delayed({"ChirpA": 1})
