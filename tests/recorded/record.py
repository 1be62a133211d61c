"""Runs the jobs of `assorted/` on a pool in a guest, and saves what HTCondor wrote about them.

python -m tests.recorded.record tests/recorded/assorted
"""

import sys
import tempfile
from pathlib import Path

from tests.guest import image
from tests.guest.machine import wait_for
from tests.guest.pool import Pool, Site

HOME = "/home/alice"
CONFIG = """
STARTD_NAME = 1@node1
MAX_HISTORY_LOG = 20000
MAX_HISTORY_ROTATIONS = 9
PER_JOB_HISTORY_DIR = /var/per_job
JOB_EPOCH_HISTORY = $(SPOOL)/epoch_history
DAGMAN_USER_LOG_SCAN_INTERVAL = 1
STARTER_UPDATE_INTERVAL = 5
"""
SEGFAULT = "exec perl -e 'unpack q(p), pack q(Q), 8'"
# Each job has a name, a script, and the lines that its submit file adds.
JOBS = (
    ("crlf", "#!/bin/bash\r\necho hello\r\n", ""),
    ("no_input", "true", "transfer_input_files = events.csv"),
    ("crash", SEGFAULT, "transfer_output_files = result.root"),
    ("policy", "exit 3", 'on_exit_hold = ExitCode != 0\non_exit_hold_reason = "the fit failed"'),
    ("removed", "sleep 600", "periodic_remove = JobStatus == 2 && NumJobStarts > 0"),
    ("vacated", f"[ -e {HOME}/ran ] && exit 0; touch {HOME}/ran; exec sleep 600", ""),
    ("xml", "exit 2", "log_xml = true"),
    ("retried", "exit 4", "max_retries = 1"),
)
DAG = """\
JOB fetch true.sub
JOB fit fit.sub
JOB check true.sub
JOB merge true.sub
JOB plot true.sub
SCRIPT POST check /bin/false
RETRY fit 1
PARENT fetch CHILD fit check
PARENT fit CHILD merge
PARENT merge CHILD plot
"""


def describe(pool, name, script, extra=""):
    text = script if script.startswith("#!") else f"#!/bin/bash\n{script}\n"
    pool.guest.write(f"{HOME}/{name}.sh", text, "alice", 0o755)
    description = (
        f"executable = {name}.sh\nrequest_memory = 64\nrequest_disk = 10M\n"
        f"should_transfer_files = YES\nerror = {name}.err\nlog = {name}.log\n{extra}\nqueue\n"
    )
    pool.guest.write(f"{HOME}/{name}.sub", description, "alice")


def submit(pool, name, script, extra=""):
    describe(pool, name, script, extra)
    # Otherwise condor_submit itself refuses a missing input file and a script with CRLF.
    pool.sh(f"cd {HOME}; condor_submit -disable -allow-crlf-script {name}.sub", "alice")


def settle(pool):
    under_way = "condor_q -allusers -constraint 'JobStatus != 5' -af ClusterId"
    wait_for(lambda: not pool.sh(under_way), "the jobs to end", 200, pause=3)


def run_jobs(pool):
    for job in JOBS:
        submit(pool, *job)
    describe(pool, "true", "true")
    describe(pool, "fit", "python3 -I -S -c 'import uproot'")
    pool.guest.write(f"{HOME}/fits.dag", DAG, "alice")
    pool.sh(f"cd {HOME}; condor_submit_dag fits.dag", "alice")
    wait_for(lambda: pool.guest.read(f"{HOME}/ran") is not None, "the job to vacate")
    pool.sh("condor_vacate_job 6.0", "alice")
    settle(pool)
    pool.sh(f"cd {HOME}; condor_q -hold -long >queue.long; condor_rm alice", "alice")
    settle(pool)


def save(pool, folder):
    patterns = (
        f"{HOME}/{{{','.join(job[0] for job in JOBS)}}}.log {HOME}/fit.err {HOME}/queue.long "
        f"{HOME}/fits.dag{{,.nodes.log,.dagman.log,.dagman.out,.rescue001}} /var/per_job/* "
        "$(condor_config_val SPOOL)/{history*,epoch_history}"
    )
    for path in pool.run(f"ls {patterns}").stdout.split():
        saved = folder / ("per_job" if "per_job" in path else "") / Path(path).name
        saved.parent.mkdir(parents=True, exist_ok=True)
        saved.write_text(pool.guest.read(path))


def main():
    prepare = "install -d -o condor /var/per_job"
    site = Site("recording", execute=None, submit=False, config=CONFIG, prepare=prepare)
    with tempfile.TemporaryDirectory() as scratch:
        pool = Pool(image.build(scratch), site, scratch)
        try:
            run_jobs(pool)
        finally:
            save(pool, Path(sys.argv[1]))
            pool.close()


if __name__ == "__main__":
    main()
