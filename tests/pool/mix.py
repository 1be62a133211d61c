"""A seeded mix of jobs on the fleet, while node1 is short of memory and its cron kills.

The truth about each run comes from the kernel's log and the cron job's own, never from our verdicts.
"""

import contextlib
import random
import re
from collections import Counter

from prometheus_client.parser import text_string_to_metric_families

from tests.guest.fleet import METRICS
from tests.guest.machine import wait_for
from tests.pool.batch import SEED

USERS = ("alice", "bob", "dave", "erin")
CAP_MB = 256
MOST_RUNS = 10  # HTCondor alone can send a job back to the short node for ever.
PARENT = "/sys/fs/cgroup/htcondor"
# For each kind: its share of the mix, its request in MB, and the class and exit code of a run that
# nothing disturbs.
KINDS = {
    "fine": (8, 48, "Exited", 0),
    "fails": (1, 48, "Exited", 1),
    "crashes": (1, 48, "Crashed", 139),
    "long": (3, 48, "Exited", 0),  # Cron kills these on node1.
    "large": (3, 256, "Exited", 0),  # These do not fit what node1 really has.
    "underestimates": (3, 48, "Exited", 0),
    "endless": (1, 128, "OutOfMemory", None),
}
# Each program takes its job's number as its name, which the kernel and the cron job then log.
SCRIPT = """#!/bin/bash
program() { perl -e '$0 = shift; $m[$_] = "x" x 1e6 for 1 .. $ARGV[0]; sleep $ARGV[1]' "$@"; }
case $1 in
fine) program job$2 5 0 ;;
fails) false ;;
crashes) /usr/local/bin/payload segv ;;
long) program long$2 1 25 ;;
large) program job$2 180 0 ;;
underestimates) program job$2 65 0 ;;
endless) program job$2 600 0 ;;
esac
exit $?
"""


def draw(count):
    deck = [kind for kind, (share, *_) in KINDS.items() for _ in range(share)]
    kinds = ([*KINDS, *deck * count])[:count]
    random.Random(f"{SEED} fleet").shuffle(kinds)
    return kinds


@contextlib.contextmanager
def troubled(node):
    tidy = node.program("nightly-tidy", "pkill -9 -e '^long[0-9]' >>/var/log/tidy")
    node.sh(
        f"mkdir -p {PARENT}; echo 160M >{PARENT}/memory.max; : >/var/log/tidy\n"
        f"echo '* * * * * root {tidy}' >/etc/cron.d/tidy; cron"
    )
    try:
        yield
    finally:
        node.sh(f"echo max >{PARENT}/memory.max; rm /etc/cron.d/tidy")


def _submit(fleet, kinds):
    for turn, user in enumerate(USERS):
        folder = fleet.new_folder(user)
        fleet.guest.write(f"{folder}/job.sh", SCRIPT, user, 0o755)
        rows = [f"{number} {kind} {KINDS[kind][1]}" for number, kind in enumerate(kinds)]
        description = (
            "executable = job.sh\narguments = $(kind) $(number)\nrequest_memory = $(mb)\n"
            "request_disk = 1M\nshould_transfer_files = YES\nlog = log\n+Number = $(number)\n"
            f"periodic_remove = JobStatus == 1 && NumJobStarts >= {MOST_RUNS}\n"
            "queue number, kind, mb from (\n" + "\n".join(rows[turn :: len(USERS)]) + "\n)\n"
        )
        fleet.sh(f"cd {folder}; condor_submit", user, stdin=description)


def run(fleet, kinds, seconds):
    """Returns each job's ad, by its number, once no job will run again without a person's help."""
    for node in fleet.nodes.values():
        node.sh("echo 0 >/proc/sys/vm/oom_dump_tasks; dmesg -C")
        node.sh("setsid -f dmesg -w >/var/log/kernel")
    to_be_released = 'regexp("runs again|goes back", ChirpExitReason ?: "")'
    active = f"Number >= 0 && (JobStatus != 5 || {to_be_released})"
    with troubled(fleet.nodes["node1"]):
        _submit(fleet, kinds)
        query = f"condor_q -allusers -constraint '{active}' -af Number"
        wait_for(lambda: not fleet.sh(query), "the mix to end", seconds, pause=5)
    names = "Number,JobStatus,ExitCode,NumJobStarts,HoldReason,ChirpExitHistory,ChirpExitReason"
    return {ad["Number"]: ad for ad in fleet.all_ads("Number >= 0", names)}


def _disturbances(fleet):
    """For each job's number, the class and the node of each run that was killed."""
    found = {}
    for host, node in fleet.nodes.items():
        kills = re.findall(
            r"oom_memcg=([^,]*),.*,task=(?:job|long)(\d+),", node.guest.read("/var/log/kernel")
        )
        for cgroup, number in kills:
            cause = "NodeOutOfMemory" if PARENT.endswith(cgroup) else "OutOfMemory"
            found.setdefault(int(number), []).append((cause, host))
        for number in re.findall(r"long(\d+) killed", node.guest.read("/var/log/tidy") or ""):
            found.setdefault(int(number), []).append(("ExternalKill", host))
    return found


def runs(ad):
    return [tuple(entry.split()[:2]) for entry in ad["ChirpExitHistory"].split("; ")]


def wrong_verdicts(fleet, kinds, ads):
    disturbed, wrong = _disturbances(fleet), []
    for number, kind in enumerate(kinds):
        true, told = disturbed.get(number, []), runs(ads[number])
        if kind != "endless":
            true = [*true, (KINDS[kind][2], told[-1][1])]
        if Counter(true) != Counter(told):
            wrong.append(f"{kind} job {number}: {told}, but truly {true}")
    return wrong


def unfinished(kinds, ads):
    """The jobs that could have come to their own end, and have not."""
    return [
        number
        for number, kind in enumerate(kinds)
        if kind != "endless"
        and (ads[number]["JobStatus"], ads[number].get("ExitCode")) != (4, KINDS[kind][3])
    ]


def counted_verdicts(fleet):
    """By class and node, from the metrics files."""
    counts = Counter()
    for host, node in fleet.nodes.items():
        for family in text_string_to_metric_families(node.guest.read(METRICS) or ""):
            for sample in family.samples if family.name == "condor_hooks_verdicts" else ():
                counts[sample.labels["class"], host] += int(sample.value)
    return +counts


def verdicts_in_ads(fleet):
    """The same, for every job that the fleet has run."""
    ads = fleet.all_ads("isString(ChirpExitHistory)", "ChirpExitHistory")
    return Counter(run for ad in ads for run in runs(ad))
