"""The time from one empty job to the next in one slot. Run: python -m benchmarks.turnaround

This is all that a site pays for each job: the hook, the wrapper and the service together.
"""

import argparse
import re
import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor

from tests.guest import image
from tests.guest.machine import wait_for
from tests.guest.pool import CPUS, TERMINATED, Pool, Site

JOBS, WARM_UP = 14, 3
# As on a real pool, one job follows another on the same claim.
CONFIG = "CLAIM_WORKLIFE = 1200\nNEGOTIATOR_INTERVAL = 30\nUPDATE_INTERVAL = 30\n"
SITES = (
    Site("HTCondor alone", execute=None, submit=False, config=CONFIG),
    Site("nested without the service", execute="--no-service", config=CONFIG),
    Site("nested", config=CONFIG),
    Site("managed", execute="--profile managed", config=CONFIG),
)
DESCRIPTION = f"""executable = /bin/true
should_transfer_files = YES
request_cpus = {CPUS}
request_memory = 64
request_disk = 10M
log = log
queue {JOBS}
"""


def seconds_for_each_job(pool):
    folder = pool.new_folder()
    pool.guest.write(f"{folder}/jobs", DESCRIPTION, "alice")
    pool.sh(f"cd {folder}; condor_submit jobs", "alice")

    def ended():
        return len(re.findall(rf"^{TERMINATED:03} ", pool.guest.read(f"{folder}/log"), re.M))

    times = []
    for count in range(1, JOBS + 1):
        wait_for(lambda count=count: ended() >= count, "the next job", pause=0.2)
        times.append(time.monotonic())
    return statistics.median(b - a for a, b in zip(times[WARM_UP:], times[WARM_UP + 1 :]))


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--guests", type=int, choices=(1, 2), default=1, help="at a time")
    guests = parser.parse_args().guests
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(guests) as threads:
        built = image.build(folder)

        def measure(site):
            pool = Pool(built, site, folder)
            try:
                return seconds_for_each_job(pool)
            finally:
                pool.close()

        taken = list(threads.map(measure, SITES))
    for site, seconds in zip(SITES, taken):
        print(f"{site.name}: {seconds:.1f} s, {seconds / taken[0]:.2f} of HTCondor alone")


if __name__ == "__main__":
    main()
