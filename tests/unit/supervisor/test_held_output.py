"""Which streams go back before a memory hold, and how much of them."""

from types import SimpleNamespace

import pytest

from condor_hooks.condor.ads import Ad, format_ad
from condor_hooks.condor.chirp import ChirpError
from condor_hooks.supervisor import heldoutput

JOB = {"WantIOProxy": True, "Out": "_condor_stdout", "Err": "_condor_stderr"}


def send_back(sandbox, **job):
    written, warnings = {}, []

    def write_file(path, chunks):
        if job.get("IsOverQuota") and path == "job.out":
            raise ChirpError("no room")
        written[path] = b"".join(chunks)

    names = Ad('Out = "job.out"\nErr = "job.err"')
    chirp = SimpleNamespace(get_from_shadow=lambda _: names, write_file=write_file)
    ad = Ad(format_ad({**JOB, **job}))
    if heldoutput.is_possible(ad):
        heldoutput.send_back(
            SimpleNamespace(job=ad, sandbox=str(sandbox), chirp=chirp, warn=warnings.append)
        )
    return written, warnings


@pytest.mark.parametrize(
    ("job", "files"),
    [
        ({}, ["job.out", "job.err"]),
        ({"WantIOProxy": False}, []),
        ({"OutputDestination": "osdf:///results"}, []),
        ({"Out": "/shared/job.out"}, ["job.err"]),
        ({"TransferErr": False}, ["job.out"]),
        ({"IsOverQuota": True}, ["job.err"]),
    ],
)
def test_only_what_an_exit_would_have_transferred_goes_back(tmp_path, job, files):
    for name in "out", "err":
        (tmp_path / f"_condor_std{name}").write_bytes(b"\xff" + name.encode())
    written, warnings = send_back(tmp_path, **job)
    assert written == {name: b"\xff" + name[4:].encode() for name in files}
    assert len(warnings) == ("IsOverQuota" in job)


def test_a_long_stream_keeps_its_end_and_says_so(tmp_path):
    end = b"x" * (heldoutput.MOST_BYTES - 3) + b"end"
    (tmp_path / "_condor_stdout").write_bytes(b"start" + end)
    written, _ = send_back(tmp_path)
    assert written == {"job.out": b"[condor-hooks left out the first 5 bytes]\n" + end}
