"""What we write and read, against HTCondor's own parser in both of its syntaxes."""

import classad2
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from condor_hooks.condor import ads, tools
from condor_hooks.condor.ads import Ad
from tests.helpers.htcondor import Tools, evaluate
from tests.helpers.strategies import hostile_text

VALUES = st.one_of(st.none(), st.booleans(), st.integers(-(2**62), 2**62), hostile_text)
# What a string in a line of .job.ad can hold.
LINE_TEXT = st.lists(st.sampled_from([*"\"\\ ;]'=aén0", "$$(", "\x1b[0m", "//"])).map("".join)


def plain(value):
    return None if value is classad2.Value.Undefined else value


def in_line_syntax(text):
    return classad2.parseOne(text, classad2.Parser.Old)


def as_htcondor_writes(text):
    return '"' + text.replace('"', '\\"') + '"'


@given(VALUES)
def test_what_we_write_reads_the_same_in_both_syntaxes_and_to_us(value):
    wanted = ads.harmless(value) if isinstance(value, str) else value
    text = ads.format_ad({"A": value, "After": 1})
    lines, brackets = in_line_syntax(text), classad2.ClassAd(f"[A = {ads.unparse(value)}]")
    for found in (plain(lines.eval("A")), plain(brackets.eval("A")), Ad(text).get("a")):
        assert (found, type(found)) == (wanted, type(wanted))
    assert sorted(lines) == ["A", "After"]


@given(hostile_text, st.integers(1, 400), st.integers(4, 900))
@example("$", 3, 900)
@example("🔥", 300, 900)
def test_harmless_text_is_bounded_printable_and_never_expanded(piece, repeats, limit):
    text = ads.harmless(piece * repeats, limit)
    assert len(text.encode()) <= limit
    assert text.isprintable()
    assert not any(danger in text for danger in ('"', "\\", "$$"))
    assert ads.harmless(text, limit) == text


def test_harmless_leaves_ordinary_text_alone_and_marks_a_cut():
    ordinary = "Job reached 100 MB (see $HOME/é.log); exit 1."
    assert ads.harmless(ordinary) == ordinary
    assert ads.harmless("abcdefghijk", limit=10) == "abcdefg..."


@given(LINE_TEXT)
@example("C:\\dir\\")
@example('\\"')
def test_we_read_a_string_as_htcondor_does(text):
    line = f"A = {as_htcondor_writes(text)}\n"
    assert Ad(line).get("A") == in_line_syntax(line)["A"] == text


@given(st.integers(-(2**62), 2**62) | st.floats(allow_nan=False, allow_infinity=False))
def test_we_read_a_number_as_htcondor_does(number):
    written = str(classad2.ClassAd({"A": number}).lookup("A"))
    found, wanted = ads.literal(written), classad2.ExprTree(written).eval()
    assert (found, type(found)) == (wanted, type(wanted))


@pytest.mark.parametrize(
    "expression",
    [
        "",
        '"',
        '"a" + "b"',
        "1 + 1",
        "1_0",
        "0x10",
        "inf",
        "nan",
        "-",
        "--1",
        "\u0663",
        "Memory",
        "{1}",
    ],
)
def test_an_expression_is_not_taken_for_a_literal(expression):
    with pytest.raises(ads.NotLiteral):
        ads.literal(expression)


@given(hostile_text | st.text('019-+.eE"\\ ', max_size=8))
def test_no_text_breaks_the_ad_reader(text):
    ad = Ad(f"A = {text}\n{text}\nLast = 7")
    assert isinstance(ad.get("A"), (str, int, float, type(None)))
    assert ad.integer("last") == 7


def test_typed_readers_take_only_their_own_type():
    ad = Ad('Flag = TRUE\nNumber = 1\nWord = "true"\nGone = UNDEFINED\nSum = 1 + 1\nnoise')
    names = ("flag", "number", "word", "gone", "sum", "noise")
    assert [name for name in names if ad.flag(name)] == ["flag"]
    assert [name for name in names if ad.integer(name)] == ["number"]
    assert [name for name in names if ad.text(name)] == ["word"]
    assert [name for name in names if name not in ad] == ["gone", "noise"]


def test_an_ad_file_may_be_missing_or_not_utf8(tmp_path):
    (tmp_path / "ad").write_bytes(b'Cmd = "\xff"\nProcId = 4\n')
    assert Ad.load(str(tmp_path / "ad")).integer("ProcId") == 4
    assert Ad.load(str(tmp_path / "none")).expressions == Ad.load(None).expressions == {}


@given(LINE_TEXT, LINE_TEXT)
@example("a\\", '"')
def test_the_bracketed_form_means_what_the_lines_meant(first, second):
    ad = Ad(f"A = {as_htcondor_writes(first)}\nB = {as_htcondor_writes(second)}\nC = strcat(A, B)")
    assert classad2.ClassAd(tools.match_ad(["MY.C"], ad, Ad())).eval("Value0") == first + second


def test_an_evaluation_gets_what_it_refers_to_and_nothing_that_could_spoil_it():
    slot = Ad("Limit = TARGET.Wanted + Extra\nExtra = 8\nBroken = (((")
    job = Ad("Wanted = 2 * Base\nBase = 50\nLoop = Loop")
    assert Tools().evaluate("Limit", slot, job) == 108


_TERMS = st.sampled_from([f"{scope}{name}" for scope in ("", "MY.", "TARGET.") for name in "bcd"])
_SUMS = st.lists(_TERMS, min_size=1, max_size=2).map(" + ".join)


@given(
    _SUMS,
    st.dictionaries(st.sampled_from("bcd"), st.just("1")),
    st.dictionaries(st.sampled_from("bc"), st.sampled_from(["20", "MY.d", "TARGET.d", "d"])),
)
def test_names_are_looked_up_as_in_a_match(expression, mine, theirs):
    rows = [
        [f"{name} = {text}" for name, text in ad.items()]
        for ad in ({**mine, "a": expression}, theirs)
    ]
    matched = evaluate("a", *(classad2.ClassAd(f"[{'; '.join(lines)}]") for lines in rows))
    assert Tools().evaluate("a", *(Ad("\n".join(lines)) for lines in rows)) == matched
