import bz2
import gzip
import io
import json
import lzma

import pytest

from condor_hooks.condor.ads import format_ad
from condor_hooks.errors import UserError
from condor_hooks.reading import formats, limits
from condor_hooks.reading.formats import Reader
from tests.helpers import jobads as ads
from tests.helpers.jobads import history_text, values

THREE = [values(ads.CRASHED, proc=n) for n in range(3)]
HISTORY = history_text(*THREE)
LONG = "".join(format_ad(dict(sorted(ad.items()))) + "\n" for ad in THREE)
XML = "<classads>\n{}</classads>\n".format(
    "".join(
        f'<c><a n="ClusterId"><i>12</i></a><a n="ProcId"><i>{n}</i></a>\n'
        '<a n="Owner"><s>alice</s></a><a n="ChirpExitClass"><s>Crashed</s></a></c>\n'
        for n in range(3)
    )
)
EXPECTED = [(f"12.{n}", "alice", "Crashed") for n in range(3)]


def read(data, skip_damaged=False):
    stream = io.BytesIO(data.encode() if isinstance(data, str) else data)
    jobs = Reader(["Owner", "ChirpExitClass"], skip_damaged).read(stream, "file")
    return [(job.id, job.owner, job.text("ChirpExitClass")) for job in jobs]


FORMS = {
    "history": HISTORY,
    "long": LONG,
    "gzip": gzip.compress(HISTORY.encode()),
    "bzip2": bz2.compress(HISTORY.encode()),
    "xz": lzma.compress(HISTORY.encode()),
    "joined": LONG.replace("\n\n", "\n"),
    "json": json.dumps(THREE, indent=2),
    "json lists": json.dumps(THREE[:1]) + "\n" + json.dumps(THREE[1:]),
    "json lines": "\n".join(map(json.dumps, THREE)),
    "json with reals": json.dumps(THREE).replace('"ClusterId": 12', '"ClusterId": 12.0'),
    "xml": XML,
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
    monkeypatch.setattr(limits, "CHUNK", chunk)
    monkeypatch.setattr(formats, "_HEAD", 200)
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
        (json.dumps(THREE)[:-1], "cut off or is not JSON at ad 4"),
        (json.dumps(THREE).replace(": 12,", ': "12",'), "ProcId of ad 1 is not a number"),
        (XML[: XML.rindex("<c>") + 20], "cut off or is not XML at ad 3"),
        ('[\n{\n  "ClusterId": 12\n}\n]\n', "holds no job ads"),
        (HISTORY.encode("utf-16"), "holds no job ads"),
        (bytes(range(256)) * 9, "holds no job ads"),
    ],
    ids=["long", "headless", "gzip", "cut json", "text ids", "cut xml", "json", "utf-16", "binary"],
)
def test_a_file_that_cannot_be_used_says_why(data, expected):
    with pytest.raises(UserError, match=expected):
        read(data)


def test_an_empty_history_has_no_jobs():
    assert read("") == read("\n") == []


def test_jobs_come_out_before_the_file_has_been_read():
    stream = io.BytesIO(HISTORY.encode() * 3000)
    jobs = Reader([]).read(stream, "file")
    next(jobs)
    assert stream.tell() < len(stream.getvalue()) / 2
