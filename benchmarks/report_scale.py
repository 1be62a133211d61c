"""Measures the time and memory of `condor-hooks report` on made-up histories of growing size.

    python benchmarks/report_scale.py
    python benchmarks/report_scale.py --pilots --jobs 1000000
    python benchmarks/report_scale.py --jobs 20000 --save history

The history goes through a pipe, since a million jobs are nearly 4 GB.
"""

from __future__ import annotations

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator

START = 1_767_225_600  # 2026-01-01 UTC
DAY = 86_400
DAYS = 30
NODES = 2000
USERS = 300

# A real ad has over a hundred attributes that the report must pass over. These begin as the
# wanted ones do, so that they are no cheaper to reject.
FILLER = "".join(
    f"{start}{end} = {1000 + n}\n"
    for n, start in enumerate(("Job", "Cumulative", "Last", "Remote", "Transfer", "Num", "Exit"))
    for end in (
        f"{a}{b}"
        for a in ("Input", "Output", "Wait", "Start")
        for b in ("Time", "Bytes", "Count", "Duration")
    )
)
ENDINGS = {
    "Exited": 930, "Crashed": 20, "OutOfMemory": 25, "StrayProcesses": 10, "Evicted": 10,
    "ExternalKill": 2, "NodeOutOfMemory": 1, "StartFailed": 2,
}  # fmt: skip


def stamp(moment: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(moment))


def made_up_ads(count: int, pilots: bool) -> Iterator[str]:
    """With a nightly killer, a node that is short of memory, and a user who asks for too little."""
    chance = random.Random(1)
    classes = chance.choices(list(ENDINGS), list(ENDINGS.values()), k=10_000)
    for number in range(count):
        ended = START + DAY + number * DAYS * DAY // count
        user = f"user{chance.randrange(USERS):03}"
        node = f"pilot{number}" if pilots else f"node{chance.randrange(NODES):04}"
        exit_class, earlier_class = chance.choice(classes), "Evicted" if number % 9 == 0 else ""
        earlier_node = node
        killer = f"bash (pid {number}, user{number % 3:03})"
        if number % 400 == 0:
            earlier_class, earlier_node = "NodeOutOfMemory", "node0007"
        elif number % 701 == 0:
            exit_class, killer = "ExternalKill", f"gdm (pid {number}, root, in gdm.service)"
            node, ended = f"node{number % 3:04}", ended // DAY * DAY + 3 * 3600 + number % 60
        elif user == "user042":
            earlier_class = "OutOfMemory"
        started = ended - 3600
        runs = f"{exit_class} {node}.example.org {stamp(started)}"
        if earlier_class:
            runs = f"{earlier_class} {earlier_node}.example.org {stamp(started - 7200)}; {runs}"
        kill = f'ChirpKilledBy = "{killer}"\nChirpKillSignal = 9\n' * (exit_class == "ExternalKill")
        yield (
            f'{FILLER}ClusterId = {1 + number // 100}\nProcId = {number % 100}\nOwner = "{user}"\n'
            f'User = "{user}@example.org"\nLastRemoteHost = "slot1_1@{node}.example.org"\n'
            f"JobStatus = 4\nJobCurrentStartDate = {started}\nCompletionDate = {ended}\n"
            f'EnteredCurrentStatus = {ended}\nChirpExitClass = "{exit_class}"\n{kill}'
            f"ChirpExitRun = {started}\nChirpSupervisedRun = {started}\n"
            f'ChirpGuardedRun = {started}\nChirpExitHistory = "{runs}"\n'
            "ChirpMemoryLimitMB = 2048\nChirpMemoryPeakMB = 1500\nChirpMemorySuggestedMB = 1824\n"
            f'ChirpMemoryTimeline = "64:{"1500," * 56}1500"\nChirpUnkillableCount = 0\n'
            f"*** Offset = 0 ClusterId = {1 + number // 100} ProcId = {number % 100}\n"
        )


def measure(count: int, pilots: bool) -> str:
    with tempfile.TemporaryDirectory() as folder, open(f"{folder}/json", "w+") as output:
        command = [sys.executable, "-m", "condor_hooks", "report", "-", "--json"]
        command += ["--html", f"{folder}/report.html"]
        report = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=output, stderr=subprocess.PIPE
        )
        assert report.stdin and report.stderr
        with report.stdin as pipe:
            size = sum(pipe.write(ad.encode()) for ad in made_up_ads(count, pilots))
        said = report.stderr.read().decode()
        _, status, usage = os.wait4(report.pid, 0)
        output.seek(0)
        if status or json.load(output)["jobs"] != count:
            sys.exit(f"the report failed or miscounted: {said}")
    cpu_s = usage.ru_utime + usage.ru_stime
    return (
        f"{count:>9,} jobs  {size / 1e9:5.2f} GB  {cpu_s:6.1f} s of CPU  "
        f"{1e6 * cpu_s / count:4.0f} us a job  peak {usage.ru_maxrss / 1024:4.0f} MB"
    )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--jobs", type=int, nargs="+", default=[100_000, 1_000_000])
    parser.add_argument("--pilots", action="store_true", help="give every job a node of its own")
    parser.add_argument("--save", metavar="FILE", help="write the history; measure nothing")
    options = parser.parse_args()
    if options.save:
        with open(options.save, "w") as file:
            file.writelines(made_up_ads(options.jobs[0], options.pilots))
        return
    # Smallest first: a child's peak starts from this process's, which reading the JSON raises.
    for count in sorted(options.jobs):
        print(measure(count, options.pilots), flush=True)


if __name__ == "__main__":
    main()
