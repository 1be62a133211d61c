"""The program of the trial jobs: `trialprogram.py KIND NAME FOLDER`, with condor_hooks in FOLDER.

`check --jobs` submits a copy of this file, which then runs as any job's executable does.
"""

from __future__ import annotations

import os
import sys
import time

RESULT_FILE = "result"
MOST_MEMORY_MB = 256  # that a trial takes, however large its slot
LONGEST_LIFE_S = 900


def _run_out_of_memory() -> None:
    from condor_hooks.kernel import cgroups, files

    tree = cgroups.hierarchy("memory")
    cgroup = tree.cgroup_of(os.getpid()) if tree else None
    if cgroup is None or not os.access(cgroup.limit_file, os.W_OK):
        sys.exit("The job has no cgroup of its own.")
    most = MOST_MEMORY_MB * cgroups.MB
    files.write(cgroup.limit_file, min(cgroup.memory_limit() or most, most))
    files.try_write(
        cgroup.file("memory.swap.max" if cgroup.version == 2 else "memory.swappiness"), 0
    )
    taken = [b"x" * cgroups.MB for _ in range(2 * MOST_MEMORY_MB)]
    sys.exit(f"The job took {len(taken)} MB and was not killed.")


def main(kind: str, name: str, package_folder: str) -> None:
    sys.path.append(package_folder)
    if kind == "oom":
        _run_out_of_memory()
    elif kind == "kill":
        with open("/proc/self/comm", "w") as comm:
            comm.write(name)  # by which `check` finds it
        time.sleep(LONGEST_LIFE_S)
    elif kind == "stray":
        if os.fork() == 0:
            time.sleep(LONGEST_LIFE_S)
    else:
        with open(RESULT_FILE, "w") as result:
            result.write(name)


if __name__ == "__main__":
    main(*sys.argv[1:])
