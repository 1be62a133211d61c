"""How much a job is slowed down while the service traces. Run: python -m benchmarks.slowdown

The time that emulation takes varies by more than the effect, so the guest's clock here counts
instructions. It has one CPU, so a job's wall time takes in the supervisor's and the service's work.
"""

import json
import statistics
import tempfile

from benchmarks import turnaround
from tests.guest import image
from tests.guest.pool import FIRST_UPDATE, Pool

SITES = turnaround.SITES[:2]
JOB = """#!/usr/bin/python3
import json, os, resource, subprocess, sys, time

def cpu_s():
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

time.sleep(20)  # The first samples come more often.
WORK = {
    "forks": "for n in $(seq 1500); do /bin/true; done",
    "writes and reads": "for n in 1 2 3 4; do dd if=/dev/zero of=big bs=4k count=32k status=none;"
        " dd if=big of=/dev/null bs=4k status=none; rm big; done",
}
taken = {name: [] for name in WORK}
for _ in range(5):
    for name, script in WORK.items():
        began, spent = time.monotonic(), cpu_s()
        subprocess.run(["/bin/bash", "-c", script], check=True)
        taken[name].append({"CPU": cpu_s() - spent, "wall": time.monotonic() - began})
json.dump(taken, sys.stdout)
"""


def measure(built, site, folder):
    pool = Pool(built, site, folder)
    try:
        job = pool.submit(JOB, memory=512, extra="request_disk = 200M")
        job.wait_for_event(FIRST_UPDATE)
        ad = job.finished()
        if site.service and ad.get("ChirpLostCount") != 0:
            print("The service did not see every process of the job.")
        return json.loads(job.file("out"))
    finally:
        pool.close()


def main():
    with tempfile.TemporaryDirectory() as folder:
        built = image.build(folder)
        alone, ours = (measure(built, site, folder) for site in SITES)
    for name in alone:
        for clock in ("CPU", "wall"):
            a, b = ([one[clock] for one in taken[name]] for taken in (alone, ours))
            change = 100 * (statistics.median(b) / statistics.median(a) - 1)
            spans = (f"{min(times):.3f} to {max(times):.3f} s" for times in (a, b))
            print(f"a job that {name}, {clock} time: {change:+.1f}% ({' against '.join(spans)})")


if __name__ == "__main__":
    main()
