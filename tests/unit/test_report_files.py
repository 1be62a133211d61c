import gzip
import io

import pytest

from condor_hooks.condor.ads import format_ad
from condor_hooks.errors import UserError
from condor_hooks.reporting import historyfile
from condor_hooks.reporting.historyfile import HistoryReader
from tests.unit import jobads as ads
from tests.unit.jobads import history_text, values

THREE = [values(ads.CRASHED, proc=n) for n in range(3)]
HISTORY = history_text(*THREE)
LONG = "".join(format_ad(dict(sorted(ad.items()))) + "\n" for ad in THREE)
EXPECTED = [(f"12.{n}", "alice", "Crashed") for n in range(3)]


def read(data, skip_damaged=False):
    stream = io.BytesIO(data.encode() if isinstance(data, str) else data)
    jobs = HistoryReader(["Owner", "ChirpExitClass"], skip_damaged).read(stream, "file")
    return [(job.id, job.owner, job.text("ChirpExitClass")) for job in jobs]


FORMS = {
    "history": HISTORY,
    "long": LONG,
    "gzip": gzip.compress(HISTORY.encode()),
    "windows": "\ufeff" + HISTORY.replace("\n", "\r\n"),
    "no last newline": HISTORY.rstrip(),
    "no last empty line": LONG[:-1],
    "title": "\n\n-- Schedd: submit\n" + LONG,
    "other case": HISTORY.replace("Owner = ", "OWNER=").replace("ClusterId", "clusterid"),
    "indented": "".join(f"  {line} \n" for line in LONG.splitlines()),
    "latin-1": HISTORY.replace("job.sh", "caf\xe9").encode("latin-1"),
    "a longer name": HISTORY.replace("Cmd = ", "OwnerGroup = "),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("chunk", [1, 37, 1 << 20])
def test_every_form_gives_the_same_jobs(form, chunk, monkeypatch):
    monkeypatch.setattr(historyfile, "_CHUNK", chunk)
    assert read(FORMS[form]) == EXPECTED


def test_a_history_cut_anywhere_in_an_ad_is_noticed():
    start = len(history_text(*THREE[:2]))
    for end in range(start + 1, HISTORY.rindex("***") + 1):
        with pytest.raises(UserError, match="cut off in the middle of ad 3"):
            read(HISTORY[:end])
        assert read(HISTORY[:end], skip_damaged=True) == EXPECTED[:2]


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        (LONG[:-20], "cut off in the middle of ad 3"),
        (HISTORY[HISTORY.index("Owner") :], "ad 1 has no ClusterId"),
        (gzip.compress(HISTORY.encode())[:-30], "cut-off or corrupt gzip"),
        (HISTORY.replace("Offset = 0", "EPOCH RunInstanceId=0"), "epoch history"),
        ('[\n{\n  "ClusterId": 12\n}\n]\n', "holds no job ads"),
        (HISTORY.encode("utf-16"), "holds no job ads"),
        (bytes(range(256)) * 9, "holds no job ads"),
    ],
    ids=["long", "headless", "gzip", "epochs", "json", "utf-16", "binary"],
)
def test_a_file_that_cannot_be_used_says_why(data, expected):
    with pytest.raises(UserError, match=expected):
        read(data)


def test_an_empty_history_has_no_jobs():
    assert read("") == read("\n") == []


def test_jobs_come_out_before_the_file_has_been_read():
    stream = io.BytesIO(HISTORY.encode() * 3000)
    jobs = HistoryReader([]).read(stream, "file")
    next(jobs)
    assert stream.tell() < len(stream.getvalue()) / 2
