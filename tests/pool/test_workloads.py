"""Programs that notice a namespace, or that bring their own."""

from tests.pool import expect
from tests.pool.sites import on

IN_CONTAINER = "universe = container\ncontainer_image = /image/\ntransfer_container = false"


def _output(pool, script, **options):
    job = pool.submit(f"set -e\n{script}", **options)
    ad = job.finished()
    assert (ad["ChirpExitClass"], ad.get("ExitCode")) == ("Exited", 0), job.story()
    return job.file("out"), ad["ChirpIsolation"]


@on("nested")
def test_ssh_reads_a_config_that_root_has_included(pool):
    pool.sh(
        "echo 'Include /etc/ssh/deeper' >/etc/ssh/ssh_config.d/site.conf\n"
        "printf 'Host there\\n HostName 127.0.0.1\\n Port 2222\\n' >/etc/ssh/deeper\n"
        "mkdir -p /run/sshd; /usr/sbin/sshd -o ListenAddress=127.0.0.1:2222"
    )
    pool.sh(
        "mkdir .ssh; ssh-keygen -q -t ed25519 -N '' -f .ssh/id_ed25519; cp .ssh/{*.pub,authorized_keys}",
        "bob",
    )
    out, isolation = _output(pool, "ssh -o StrictHostKeyChecking=no there id -un", user="bob")
    assert (out, isolation) == ("bob\n", "namespace=own, cgroup=nested-v2")


@on("nested")
def test_chgrp_to_a_secondary_group(pool):
    out, isolation = _output(pool, "touch f; chgrp users f; stat -c %G f", user="carol")
    assert out == "users\n"
    assert isolation.startswith("namespace=none (the user has secondary groups)")


@on("nested")
def test_a_gpu_job_sees_the_hosts_pids(pool):
    out, isolation = _output(pool, "pgrep -xc condor_startd", extra="request_gpus = 1")
    assert out == "1\n"
    assert isolation.startswith("namespace=none (GPU tools")


@on("nested")
def test_jobs_that_name_files_after_their_pids_share_tmp(pool):
    script = "mkdir /tmp/work.$$; bash -c 'mkdir /tmp/work.$$; true'"
    for job in [pool.submit(f"set -e; {script}") for _ in range(2)]:
        expect.exit_code(job.finished(), 0)
    assert len(pool.sh("ls -d /tmp/work.*").split()) == 4


@on("nested")
def test_python_multiprocessing(pool):
    program = (
        "import multiprocessing as m\nwith m.Pool(3) as p: print(sum(p.map(abs, range(-9, 0))))"
    )
    assert _output(pool, f"python3 -c '{program}'", memory=128)[0] == "45\n"


@on("containers")
def test_apptainer_called_by_a_job(pool):
    out, isolation = _output(
        pool, "/opt/apptainer/bin/apptainer -s exec -C /image cat /where", memory=256
    )
    assert (out, isolation) == ("inside\n", "namespace=own, cgroup=nested-v2")


@on("containers")
def test_the_container_universe_and_ssh_into_it(pool):
    job = pool.submit(
        "#!/bin/sh\ncat /where; touch started; until [ -e go ]; do sleep 1; done; exit 3\n",
        memory=256,
        extra=IN_CONTAINER,
    )
    job.wait(lambda: pool.sh("find /var/lib/condor/execute -name started"), "its start")
    # A session into a container needs a terminal.
    ssh = f"script -qc 'condor_ssh_to_job -auto-retry {job.id}' /dev/null"
    seen = f"{job.folder}/session"
    typing = f"until grep -qs inside {seen}; do echo 'cat /where'; sleep 2; done; echo exit"
    pool.sh(f"({typing}) | {ssh} >{seen} 2>&1 &", "alice")
    job.wait(lambda: "inside" in (job.file("session") or ""), "an answer from inside")
    pool.sh("cd $(dirname $(find /var/lib/condor/execute -name started)); touch go")
    ad = job.finished()
    assert job.file("out") == "inside\n"
    expect.verdict(
        ad, "Exited", Isolation="namespace=none (the container has its own), cgroup=nested-v2"
    )
    expect.exit_code(ad, 3)
