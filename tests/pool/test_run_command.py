"""`condor-hooks run` in a delegated cgroup. tests/unit/supervisor/test_run.py has it without one."""

import json

from tests.pool.sites import on


@on("nested")
def test_run_limits_memory_and_names_the_victim(pool):
    cgroup = "/sys/fs/cgroup/delegated"
    done = pool.run(
        f"mkdir {cgroup}; chown alice {cgroup}/{{.,cgroup.procs,cgroup.subtree_control}}\n"
        f"(echo 0 >{cgroup}/cgroup.procs; exec setpriv --reuid alice --regid alice --clear-groups "
        "condor-hooks run --json --memory '32 MB' -- sh -c 'hog 64; exit 0')"
    )
    verdict = json.loads(done.stderr)
    assert done.returncode == 137
    assert [verdict[f"Chirp{name}"] for name in ("ExitClass", "MemoryLimitMB", "OomVictim")] == [
        "OutOfMemory",
        32,
        "hog",
    ]
