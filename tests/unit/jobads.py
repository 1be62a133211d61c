"""Job ads for the tests of `why` and `report`, with verdicts from the real rules."""

import subprocess
import sys

from condor_hooks.verdict.evidence import Evidence, Sender
from condor_hooks.verdict.verdict import Verdict

from condor_hooks.condor.ads import Ad, format_ad
from condor_hooks.reporting.jobad import JobAd
from condor_hooks.verdict import evidence as facts
from condor_hooks.verdict.history import History
from condor_hooks.verdict.rules import Wishes

MIDNIGHT = 1_767_225_600  # 2026-01-01 UTC
DAY = 86_400

EXITED = {"exit_code": 0}
CRASHED = {"signal": 11}
OWN_OOM = {"signal": 9, "oom_kills": 1, "oom_causes": frozenset([facts.OWN]), "oom_victim": "hog"}
NODE_OOM = {"signal": 9, "oom_kills": 1, "oom_causes": frozenset([facts.NODE])}
EVICTED = {"stop_signal": 15, "signal": 15}
STRAYS = {"exit_code": 0, "strays": ("sleep", "sleep")}
START_FAILED = {"start_error": "no such file", "start_errno": 2}
NO_VERDICT = {"oom_kills": None}

HELD = {"JobStatus": 5, "HoldReasonCode": 21, "HoldReasonSubCode": 102, "CompletionDate": 0}
ODD_VALUES = [
    "-1",
    "0",
    "9" * 40,
    "1e999",
    "true",
    '""',
    '"0:0"',
    "{1}",
    "x +",
    '"A b 2026-02-31T00:00:00Z"',
]


def killed_by(description):
    return {"signal": 9, "sender": Sender(facts.FROM_OUTSIDE, description)}


def values(*endings, proc=0, nodes=("node1",), ended=MIDNIGHT + DAY, memory=1024, **attributes):
    """A job after one run for each ending, an hour apart. Without any, it ran unsupervised."""
    ad = {
        "ClusterId": 12, "ProcId": proc, "Owner": "alice", "Cmd": "/home/alice/job.sh",
        "Iwd": "/home/alice", "Err": "job.err", "UserLog": "job.log", "JobSubmitFile": "job.sub",
        "JobStatus": 4, "RequestMemory": memory, "MemoryProvisioned": memory, "ExitCode": 0,
        "JobCurrentStartDate": ended - 3600, "CompletionDate": ended, "EnteredCurrentStatus": ended,
        "LastRemoteHost": f"slot1_1@{nodes[-1]}",
    }  # fmt: skip
    for number, ending in enumerate(endings):
        run = ended - 3600 * (len(endings) - number)
        usual = {"request_mb": memory, "limit_mb": memory, "peak_mb": 300, "oom_kills": 0}
        e = Evidence(**{**usual, "timeline": "900:100,200,300,300", **ending})
        history = History(ad.get("ChirpExitHistory", ""), nodes[number % len(nodes)], run)
        ad.update(Verdict(e, Wishes(), history).attributes())
        ad.update(ChirpSupervisedRun=run, ChirpGuardedRun=run, ExitCode=e.exit_code)
        ad.update(ChirpExitRun=None if ending is NO_VERDICT else run)
        ad.update(ExitBySignal=e.signal is not None, ExitSignal=e.signal)
    return {**ad, **attributes}


def job(*endings, **attributes):
    return JobAd(Ad(format_ad(values(*endings, **attributes))).expressions)


def history_text(*ads):
    return "".join(f"{format_ad(ad)}*** Offset = 0 ClusterId = {ad['ClusterId']}\n" for ad in ads)


def command(*words, stdin="", **environment):
    return subprocess.run(
        [sys.executable, "-m", "condor_hooks", *map(str, words)],
        input=stdin,
        capture_output=True,
        text=True,
        env={"CONDOR_CONFIG": "/dev/null", "TZ": "UTC", "LC_ALL": "C.UTF-8", **environment},
        timeout=120,
        check=False,
    )


def assert_one_line_error(done, expected):
    assert done.returncode != 0
    assert (done.stdout, done.stderr.count("\n")) == ("", 1), done.stderr
    assert expected in done.stderr
