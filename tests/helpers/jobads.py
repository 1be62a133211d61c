"""Job ads for the tests of `why` and `report`: made-up ones, and those that a real pool wrote."""

import json
import subprocess
import sys
from pathlib import Path

from click.testing import CliRunner

from condor_hooks.cli.main import group
from condor_hooks.condor.ads import Ad, format_ad
from condor_hooks.display.wording import utc_stamp
from condor_hooks.reading.jobad import JobAd

RECORDED = Path(__file__).parents[1] / "recorded"
ALONE, SUPERVISED, ASSORTED = (RECORDED / name for name in ("alone", "supervised", "assorted"))
MIDNIGHT = 1_767_225_600  # 2026-01-01 UTC
DAY = 86_400


def verdict(exit_class, code=None, signal=None, **attributes):
    """Gives the attributes that a run with this ending leaves in its job's ad."""
    return {
        "ChirpExitClass": exit_class, "ChirpExitReason": f"The verdict is {exit_class}.",
        "ChirpExitVerified": True, "ChirpKillSignal": signal,
        "ExitCode": code, "ExitSignal": signal, "ExitBySignal": signal is not None,
        **attributes,
    }  # fmt: skip


EXITED = verdict("Exited", 0)
FAILED = verdict("Exited", 3)
CRASHED = verdict("Crashed", signal=11)
OWN_OOM = verdict("OutOfMemory", signal=9, ChirpOomKills=1, ChirpOomVictim="hog")
NODE_OOM = verdict("NodeOutOfMemory", signal=9, ChirpOomKills=1)
EVICTED = verdict("Evicted", signal=15)
STRAYS = verdict("StrayProcesses", 0, ChirpStrayCount=2, ChirpStrays="sleep x2")
START_FAILED = verdict("StartFailed")
NO_VERDICT = verdict("Unknown", ChirpExitRun=None, ChirpOomKills=None, ChirpExitVerified=False)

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
    return verdict("ExternalKill", signal=9, ChirpKilledBy=description)


def values(*endings, proc=0, nodes=("node1",), ended=MIDNIGHT + DAY, memory=1024, **attributes):
    """A job after one run for each ending, an hour apart. Without any, it ran unsupervised."""
    ad = {
        "ClusterId": 12, "ProcId": proc, "Owner": "alice", "Cmd": "/home/alice/job.sh",
        "Iwd": "/home/alice", "Err": "job.err", "UserLog": "job.log", "JobSubmitFile": "job.sub",
        "JobStatus": 4, "RequestMemory": memory, "MemoryProvisioned": memory, "ExitCode": 0,
        "JobCurrentStartDate": ended - 3600, "CompletionDate": ended, "EnteredCurrentStatus": ended,
        "LastRemoteHost": f"slot1_1@{nodes[-1]}",
    }  # fmt: skip
    runs = []
    for number, ending in enumerate(endings):
        run = ended - 3600 * (len(endings) - number)
        runs.append(f"{ending['ChirpExitClass']} {nodes[number % len(nodes)]} {utc_stamp(run)}")
    if endings:
        is_oom = ending["ChirpExitClass"] == "OutOfMemory"
        ad |= {
            "ChirpExitHistory": "; ".join(runs), "ChirpExitRun": run, "ChirpSupervisedRun": run,
            "ChirpGuardedRun": run, "ChirpOomKills": 0, "ChirpMemoryLimitMB": memory,
            "ChirpMemoryPeakMB": memory if is_oom else 300,
            "ChirpMemorySuggestedMB": 2 * memory if is_oom else 384,
            "ChirpMemoryTimeline": "900:100,200,300,300", **ending,
        }  # fmt: skip
    return ad | attributes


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


def printed(*words, stdin=None):
    """Runs a command in this process, which saves starting one. A UserError is raised."""
    done = CliRunner().invoke(group, list(map(str, words)), stdin, catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return done.stdout


def answer(*words):
    return json.loads(printed(*words, "--json"))


def assert_one_line_error(done, expected):
    assert done.returncode != 0
    assert (done.stdout, done.stderr.count("\n")) == ("", 1), done.stderr
    assert expected in done.stderr


def event(kind, title, *lines, job="100.000", at="09:01:00"):
    body = "".join(f"\t{line}\n" for line in lines)
    return f"{kind:03} ({job}.000) 2026-12-20 {at} {title}\n{body}...\n"


def submitted(node=None, job="100.000"):
    notes = [f"DAG Node: {node}"] if node else []
    return event(
        0, "Job submitted from host: <10.0.0.1:1?alias=ap>", *notes, job=job, at="08:00:00"
    )


def executing(job="100.000", at="08:01:00"):
    return event(1, "Job executing on host: <10.0.0.7:1?alias=node7>", job=job, at=at)


def _usage(memory):
    return (
        "\tUsr 0 00:29:00, Sys 0 00:01:00  -  Run Remote Usage",
        "Partitionable Resources :    Usage  Request Allocated",
        "   Cpus                 :                 1         1",
        "   Disk (KB)            :     5000    10000     12000",
        f"   Memory (MB)          : {memory:8}     2048      2048",
    )


def evicted(memory=300, title="Job was evicted.", **where):
    return event(4, title, "(0) CPU times", *_usage(memory), **where)


def terminated(code=0, memory=300, **where):
    status = f"(1) Normal termination (return value {code})"
    return event(5, "Job terminated.", status, *_usage(memory), **where)


def held(reason, code, subcode=0, **where):
    return event(12, "Job was held.", reason, f"Code {code} Subcode {subcode}", **where)


def aborted(reason="via condor_rm (by user ada)", **where):
    return event(9, "Job was aborted.", reason, **where)


def saved(folder, *texts, name="job.log"):
    (folder / name).parent.mkdir(exist_ok=True)
    (folder / name).write_text("".join(texts), encoding="utf-8")
    return folder / name
