"""pilots.py dask|parsl [SUBMIT LINE]: four tasks in turn on one worker's job, and how each ends."""

import functools
import os
import signal
import subprocess
import sys
import time

MEMORY_MB = 400


def fine():
    return "done"


def crashes():
    import ctypes

    ctypes.string_at(8)


def outgrows():
    return len(b"x" * (1 << 30))


def dask_cluster(directives):
    import dask
    from dask_jobqueue import HTCondorCluster
    from distributed import Client

    dask.config.set({"distributed.scheduler.allowed-failures": 0})
    dask.config.set({"distributed.deploy.lost-worker-timeout": "10m"})  # Emulation is slow.
    cluster = HTCondorCluster(
        cores=1,
        memory=f"{MEMORY_MB}MiB",
        disk="10MB",
        death_timeout=600,
        log_directory=os.getcwd(),
        scheduler_options={"host": "127.0.0.1", "dashboard": False},
        # Dask's own watch on memory is a poll, which a quick task outruns on a real node.
        worker_extra_args=["--no-dashboard", "--memory-limit=0"],
        job_extra_directives=dict(line.split(" = ") for line in directives),
        n_workers=1,
    )
    return functools.partial(Client(cluster).submit, pure=False)


def parsl_executor(directives):
    import parsl
    from parsl.providers import CondorProvider

    provider = CondorProvider(
        scheduler_options="\n".join([f"request_memory = {MEMORY_MB}", *directives]),
        worker_init="export PATH=/opt/workflows/bin:/usr/bin",
        max_blocks=1,
    )
    executor = parsl.HighThroughputExecutor(
        address="127.0.0.1", max_workers_per_node=1, poll_period=500, provider=provider
    )
    parsl.load(parsl.Config([executor], strategy="none"))
    return lambda task: parsl.python_app(task)()


def is_held():
    asked = ["condor_q", "-constraint", f'Iwd == "{os.getcwd()}"', "-af", "JobStatus"]
    return "5" in subprocess.check_output(asked, text=True).split()


def outcome(future):
    while not future.done():
        time.sleep(8)
        if not future.done() and is_held():
            return "held"
    return "failed" if future.exception() else "done"


if __name__ == "__main__":
    client, *directives = sys.argv[1:]
    submit = {"dask": dask_cluster, "parsl": parsl_executor}[client](directives)
    print(*[outcome(submit(task)) for task in (crashes, fine, outgrows, fine)], flush=True)
    os.killpg(0, signal.SIGKILL)  # Both clients wait long for a worker that has gone.
