"""Where a job's stderr lands."""

import pytest

from condor_hooks.reading.jobad import JobAd
from condor_hooks.reading.streams import stream_file

JOB = {"Iwd": "/w", "Err": "e", "ShouldTransferFiles": "YES", "JobCurrentStartDate": 100}
APART = {"OutputDirectory": "/results"}
IF_NEEDED = {**APART, "ShouldTransferFiles": "IF_NEEDED"}


@pytest.mark.parametrize(
    ("job", "path"),
    [
        ({}, "/w/e"),
        ({"Err": "/dev/null", **APART}, ""),
        (APART, "/results/e"),
        ({"OutputDirectory": "out"}, "/w/out/e"),
        ({**APART, "Err": "/logs/e"}, "/logs/e"),
        ({**APART, "StreamErr": True}, "/w/e"),
        ({**APART, "StreamOut": True}, "/results/e"),
        ({**APART, "ShouldTransferFiles": "NO"}, "/w/e"),
        ({**IF_NEEDED, "TransferInFinished": 101}, "/results/e"),
        ({**IF_NEEDED, "TransferInFinished": 50}, "/w/e"),
        ({"Err": "$$(Name).err"}, ""),
        ({"Err": "$$(Name).err", "MATCH_EXP_Err": "slot1.err"}, "/w/slot1.err"),
        ({"OutputDirectory": "$$(Name)", "MATCH_EXP_OutputDirectory": "slot1"}, "/w/slot1/e"),
    ],
)
def test_only_a_transferred_stream_goes_to_the_output_directory(job, path):
    ad = JobAd({})
    ad.set(**{**JOB, **job})
    assert stream_file(ad, "Err") == path
