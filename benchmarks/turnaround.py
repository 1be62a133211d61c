"""What a slot and a schedd pay for each job. Run: python -m benchmarks.turnaround

Empty jobs follow one another in one slot, which takes in the hook, the wrapper and the service.
Times are by a clock that counts the guest's instructions, since emulation's pace varies twofold.
"""

import argparse
import re
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from benchmarks.emulation import COUNTS_INSTRUCTIONS
from tests.guest import image
from tests.guest.machine import wait_for
from tests.guest.pool import CPUS, FIRST_UPDATE, TERMINATED, Pool, Site

JOBS, WARM_UP = 16, 4
RUNNING_JOBS, QUEUED_JOBS = 8, 500
# A tenth of the default, so that each update has a new sample of ours and little is spent waiting.
QUEUE_UPDATE_S = 90
# As on a real pool, one job follows another on the same claim, and the schedd is otherwise quiet.
QUIET = """
CLAIM_WORKLIFE = 1200
NEGOTIATOR_INTERVAL = 60
UPDATE_INTERVAL = 300
SCHEDD_INTERVAL = 300
PERIODIC_EXPR_INTERVAL = 60
"""
UPDATES = f"STARTER_UPDATE_INTERVAL = 30\nSHADOW_QUEUE_UPDATE_INTERVAL = {QUEUE_UPDATE_S}\n"
_site = partial(Site, config=QUIET, qemu=COUNTS_INSTRUCTIONS)
SITES = (
    _site("HTCondor alone", execute=None, submit=False),
    _site("nested"),
    _site("nested without the service", execute="--no-service"),
    _site("managed", execute="--profile managed"),
)
DESCRIPTION = "should_transfer_files = YES\nrequest_memory = 64\nrequest_disk = 10M\nlog = log\n"


def _submit(pool, lines):
    folder = pool.new_folder()
    pool.guest.write(f"{folder}/jobs", DESCRIPTION + lines, "alice")
    pool.sh(f"cd {folder}; condor_submit jobs", "alice")
    return folder


def _await_events(pool, folder, code, count):
    def has_them():
        return len(re.findall(rf"^{code:03} ", pool.guest.read(f"{folder}/log"), re.M)) >= count

    wait_for(has_them, "the next job", pause=0.5)


def _schedds_meter(pool):
    """Returns a function that gives, for each of so many jobs, what the schedd has spent since."""
    spool, pid = pool.sh("condor_config_val SPOOL; pgrep -x condor_schedd").split()[:2]

    def read():
        queue = pool.guest.read(f"{spool}/job_queue.log")
        return {
            "ms of the schedd's CPU": int(pool.guest.read(f"/proc/{pid}/schedstat").split()[0])
            / 1e6,
            "transactions": len(re.findall(r"^106", queue, re.M)),
            "bytes of job queue": len(queue),
            "bytes of history": len(pool.guest.read(f"{spool}/history") or ""),
        }

    before = read()
    return lambda jobs: {name: (value - before[name]) / jobs for name, value in read().items()}


def _uptime_and_idle_s(pool):
    return [float(word) for word in pool.guest.read("/proc/uptime").split()]


def _let_pass(pool, seconds):
    """By the guest's clock, which falls behind ours while the guest is busy."""
    end = _uptime_and_idle_s(pool)[0] + seconds
    wait_for(lambda: _uptime_and_idle_s(pool)[0] >= end, "the guest's clock", 20 * seconds)


def short_jobs(pool):
    folder = _submit(pool, f"executable = /bin/true\nrequest_cpus = {CPUS}\nqueue {JOBS}\n")
    _await_events(pool, folder, TERMINATED, WARM_UP)
    meter, before = _schedds_meter(pool), _uptime_and_idle_s(pool)
    _await_events(pool, folder, TERMINATED, JOBS)
    slot, idle = ((b - a) / (JOBS - WARM_UP) for a, b in zip(before, _uptime_and_idle_s(pool)))
    wait_for(lambda: not pool.run("pgrep -x condor_shadow").stdout, "the last job's record")
    times = {"ms in its slot": 1000 * slot, "ms of the machine's CPU": 1000 * (slot - idle)}
    return {**times, **meter(JOBS - WARM_UP)}


def running_jobs(pool):
    with pool.configured(UPDATES):
        sleeps = f"executable = /bin/sleep\narguments = 3600\nqueue {RUNNING_JOBS}\n"
        _await_events(pool, _submit(pool, sleeps), FIRST_UPDATE, RUNNING_JOBS)
        _let_pass(pool, QUEUE_UPDATE_S + 10)  # The first update writes every attribute.
        meter = _schedds_meter(pool)
        _let_pass(pool, QUEUE_UPDATE_S)
        spent = meter(RUNNING_JOBS)
    pool.sh("condor_rm -all")
    wait_for(lambda: not pool.run("pgrep -x condor_shadow").stdout, "their removal")
    return spent


def submissions(pool):
    meter = _schedds_meter(pool)
    _submit(pool, f"executable = /bin/true\nrequirements = false\nqueue {QUEUED_JOBS}\n")
    return meter(QUEUED_JOBS)


PARTS = {"run": short_jobs, "update": running_jobs, "submission": submissions}


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--guests", type=int, choices=(1, 2), default=1, help="at a time")
    parser.add_argument("--only", default="", help="a pattern for the sites beside HTCondor alone")
    parser.add_argument("--part", action="append", choices=PARTS, help="by default, all")
    options = parser.parse_args()
    sites = [SITES[0], *(site for site in SITES[1:] if re.search(options.only, site.name))]
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(options.guests) as threads:
        built = image.build(folder)

        def measure(site):
            pool = Pool(built, site, folder)
            try:
                return {part: PARTS[part](pool) for part in options.part or PARTS}
            finally:
                pool.close()

        taken = list(threads.map(measure, sites))
    for part, alone in taken[0].items():
        for name in filter(alone.get, alone):
            for site, figures in zip(sites, taken):
                value = figures[part][name]
                print(f"each {part}, {name}, {site.name}: {value:.1f} ({value / alone[name]:.2f})")


if __name__ == "__main__":
    main()
