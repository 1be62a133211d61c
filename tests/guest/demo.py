"""The README's demo: jobs that end in different ways, on a real pool, and their verdicts."""

import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor, as_completed

from tests.guest import image
from tests.guest.pool import Pool, Site

BEGAN = time.monotonic()


def say(text):
    print(f"[{time.monotonic() - BEGAN:3.0f} s] {text}")


def killed_by_cron(job):
    job.wait_for_file("ready")
    guest = job.pool.guest
    guest.write(
        "/usr/local/bin/nightly-tidy", f"#!/bin/sh\nkill -9 {job.pids()['hog']}\n", mode=0o755
    )
    guest.write("/etc/cron.d/tidy", "@reboot root exec /usr/local/bin/nightly-tidy\n")
    guest.sh("cron")


def removed(job):
    job.wait_for_file("ready")
    job.command("condor_rm")


JOBS = (
    ("exits with 137", "exit 137", None),
    ("outgrows its 64 MB, under a script that exits 0", "hog 100 0.1; exit 0", None),
    ("fills /dev/shm", "head -c 100M /dev/zero >/dev/shm/scratch", None),
    ("has a segmentation fault", "exec perl -e 'unpack q(p), pack q(Q), 8'", None),
    ("is killed by a cron script", "exec hog 1 0 $CASE/ready", killed_by_cron),
    ("leaves a daemon behind", "setsid -f sleep 600", None),
    ("is removed, and needs 3 s to save behind a shell", "saver $CASE; true", removed),
    ("names a missing interpreter", "#!/opt/python2/bin/python\n", None),
)


def see_through(job, interfere):
    if interfere:
        interfere(job)
    return job.settled()


def show(pool, command):
    print(f"\n$ {command}\n{pool.sh(command, 'alice').strip()}")


def demonstrate(pool):
    with ThreadPoolExecutor(len(JOBS)) as threads:
        running = {}
        for what, script, interfere in JOBS:
            job = pool.submit(script)
            say(f"Submitted {job.id}, which {what}")
            running[threads.submit(see_through, job, interfere)] = job
        for ended in as_completed(running):
            say(f"Job {running[ended].id}: {ended.result()['ChirpExitClass']}")
    show(
        pool, "condor_q -hold -af:j HoldReasonCode HoldReasonSubCode ChirpExitClass ChirpExitReason"
    )
    show(pool, "condor_history -forwards -af:j ChirpExitClass ChirpExitReason")


def main():
    with tempfile.TemporaryDirectory() as folder:
        built = image.build(folder, say, workloads=())
        say("Booting the guest, running `condor-hooks configure`, and starting HTCondor")
        pool = Pool(built, Site("demo"), folder)
        try:
            say(f"HTCondor {'.'.join(map(str, pool.version))} is up")
            demonstrate(pool)
        finally:
            pool.close()
    print()
    say("Done. The guest is gone.")


if __name__ == "__main__":
    try:
        main()
    except (RuntimeError, TimeoutError) as error:
        sys.exit(f"The demo failed: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
