"""What the node service costs, and how soon a hold comes. Run: python -m benchmarks.node_service

The service may run only in the guest, where emulation slows everything down. So the same piece of
work is timed there and on this machine, and the CPU figure is given both raw and scaled by that.
"""

import re
import tempfile
import time

from benchmarks import emulation
from tests.guest import image
from tests.guest.machine import wait_for
from tests.guest.pool import FIRST_UPDATE, HELD, Pool, Site

IDLE_JOBS = 64
WATCH_S = 45
FORKS = """echo >$CASE/ready; began=$SECONDS
forks=$(dash -c 'n=0; until [ -e $0/stop ]; do (:); n=$((n + 1)); done; echo $n' $CASE)
echo $((forks / (SECONDS - began)))"""


def seconds_to_hold(pool):
    """After the starter's first update, so that a whole interval may lie ahead."""
    job = pool.submit("echo >$CASE/ready; await go; exec hog 100")
    job.wait_for_file("ready")
    job.wait_for_event(FIRST_UPDATE)
    job.touch("go")
    job.wait(lambda: "Killed process" in pool.sh("dmesg | tail -n 3"), "the kill")
    began = time.monotonic()
    job.wait_for_event(HELD)
    return time.monotonic() - began


def hold_without_service(built, folder):
    pool = Pool(built, Site("plain", execute="--no-service", submit=False), folder)
    try:
        print(f"OOM to hold, default settings, no service: {seconds_to_hold(pool):.0f} s")
    finally:
        pool.close()


def idle_cost(pool, slowdown):
    folder = pool.new_folder()
    description = (
        "executable = /bin/sleep\narguments = 3600\nrequest_memory = 16\nrequest_disk = 1M"
    )
    pool.guest.write(
        f"{folder}/idle", f"{description}\nshould_transfer_files = NO\nqueue {IDLE_JOBS}\n", "alice"
    )
    pool.sh(f"cd {folder}; condor_submit idle", "alice")
    count = "grep -l job- /run/condor-hooks/jobs/*.json | wc -l"
    wait_for(lambda: int(pool.run(count).stdout) >= IDLE_JOBS, "the jobs", seconds=1200, pause=10)
    pid = pool.sh("pgrep -x condor-hooks-d").strip()

    def cpu_s():
        return int(pool.guest.read(f"/proc/{pid}/schedstat").split()[0]) / 1e9

    before = cpu_s()
    time.sleep(WATCH_S)
    share = 100 * (cpu_s() - before) / WATCH_S
    resident = int(re.search(r"VmHWM:\s+(\d+)", pool.guest.read(f"/proc/{pid}/status"))[1]) / 1024
    print(f"service, {IDLE_JOBS} idle jobs: {resident:.0f} MB at most, {share:.1f}% of a core")
    print(f"  the guest is {slowdown:.0f} times slower; scaled: {share / slowdown:.2f}% of a core")


def beside_a_fork_storm(pool, slowdown):
    victim = pool.submit("exec hog 1 0 $CASE/ready")
    victim.wait_for_file("ready")
    storm = pool.submit(FORKS)
    storm.wait_for_file("ready")
    time.sleep(WATCH_S / 2)
    pool.sh(f"/bin/kill -9 {victim.pids()['hog']}")
    killer = victim.finished().get("ChirpKilledBy")
    storm.touch("stop")
    storm.finished()
    rate = float(storm.file("out"))
    print(f"beside {rate:.0f} forks a second (scaled: {rate * slowdown:.0f}), killer: {killer}")


def main():
    with tempfile.TemporaryDirectory() as folder:
        built = image.build(folder)
        pool = Pool(built, Site("service"), folder)
        try:
            print(f"OOM to hold, with the service: {seconds_to_hold(pool):.0f} s")
            slowdown = emulation.slowdown(pool.guest)
            beside_a_fork_storm(pool, slowdown)
            idle_cost(pool, slowdown)
        finally:
            pool.close()
        hold_without_service(built, folder)


if __name__ == "__main__":
    main()
