"""Runs what `why` and a hold reason print, and checks the effect. test_retry.py runs `retry`."""

import json
import re
import shlex

from tests.guest.machine import wait_for
from tests.helpers import jobads
from tests.pool.sites import DEFAULTS, on, thorough

NEVER_MATCHES = "executable = /bin/true\nrequest_memory = 64\nrequirements = false\n"


def why(pool, arguments, user="alice"):
    return json.loads(pool.sh(f"condor-hooks why --json {arguments}", user))


def told_of(pool, arguments):
    (job,) = why(pool, arguments)["jobs"]
    return job


def submitted(pool, description, user="alice"):
    return pool.sh("condor_submit -terse", user, stdin=description).partition(".")[0]


@on(DEFAULTS)
@thorough
def test_an_oom_is_mended_by_the_one_figure_and_a_hung_run_is_restarted(pool):
    job = pool.submit(
        "hog 90 0.02 || exit; echo >$CASE/ready; [ $(wc -l <$CASE/runs) = 3 ] || await go"
    )
    assert (
        "Raise RequestMemory to 128 with condor_qedit, then condor_release."
        in job.held()["HoldReason"]
    )
    assert told_of(pool, job.id)["advice"]["change"]["value"] == 128
    command = told_of(pool, f"{job.folder}/log")["fix"]["command"]
    assert command == f"condor_qedit {job.id} RequestMemory 128 && condor_release {job.id}"
    pool.sh(command, "alice")

    job.wait_for_file("ready")
    started = job.queue_ad()["JobCurrentStartDate"]
    job.command("condor_qedit", f"ChirpIdleSince {started}")
    job.command("condor_qedit", """ChirpIdleOn '"fit: a reply from 192.0.2.9:1094"'""")
    fix = told_of(pool, job.id)["fix"]
    assert fix["advice"].startswith("Check whether 192.0.2.9:1094 is down.")
    pool.sh(fix["command"], "alice")
    ad = job.finished(despite_holds=True)
    assert (ad["ExitCode"], ad["RequestMemory"], job.runs) == (0, 128, 3)


@on(DEFAULTS)
@thorough
def test_windows_line_ends_are_converted_and_stderr_is_shown(pool):
    script = "#!/bin/sh\r\necho plain words >&2\r\nexit 3\r\n"
    job = pool.submit(script, extra="arguments = s7 0.5", by="condor_submit -allow-crlf-script")
    job.held()
    job.command("condor_q -long", f">{job.folder}/ad")
    pool.sh(told_of(pool, f"{job.folder}/ad")["fix"]["command"], "alice")
    assert job.finished(despite_holds=True)["ExitCode"] == 3
    told = told_of(pool, job.id)
    assert told["arguments"] == "s7 0.5"
    assert pool.sh(told["fix"]["command"], "alice") == "plain words\n"


@on(DEFAULTS)
@thorough
def test_a_job_that_matches_no_slot_is_told_which_request_is_too_large(pool):
    most = int(pool.sh("condor_status -constraint PartitionableSlot -af TotalSlotMemory"))
    large = submitted(pool, f"executable = /bin/true\nrequest_memory = {most + 1}\nqueue\n")
    never = submitted(pool, f"{NEVER_MATCHES}queue\n")
    try:
        told = told_of(pool, large)
        assert (told["headline"], told["too_large"]) == ("matches no slot", {"RequestMemory": most})
        assert f"`request_memory = {most}`" in told["fix"]["advice"]
        assert f"{large}.0" in [job["id"] for job in why(pool, "")["jobs"]]
        told = told_of(pool, never)
        assert (told["headline"], told["too_large"]) == ("matches no slot", None)
        assert "Requirements expression" in pool.sh(told["fix"]["command"], "alice")

        pool.sh(
            f"condor_qedit {large} RequestMemory {most} Requirements 'TARGET.Cpus > 999'", "alice"
        )
        assert told_of(pool, large)["headline"] == "has not run"
    finally:
        pool.run(f"condor_rm {large} {never}", "alice")


@on(DEFAULTS)
@thorough
def test_a_paused_factory_is_explained_and_a_held_one_goes_on(pool):
    def factories(cluster):
        return why(pool, cluster)["paused_factories"]

    def await_job(job_id):
        wait_for(lambda: pool.sh(f"condor_q {job_id} -af ProcId"), f"the job {job_id}")

    held = submitted(pool, f"{NEVER_MATCHES}max_materialize = 1\nqueue 3\n")
    third_is_bad = f"{NEVER_MATCHES}+Size = $(size)\nqueue size in 1, 2, 3+\n"
    broken, deleted = (submitted(pool, f"max_materialize = {n}\n{third_is_bad}") for n in (2, 1))
    try:
        await_job(f"{held}.0")
        pool.sh(f"condor_hold {held}", "alice")
        (factory,) = factories(held)
        assert "paused after 1 job of 3, because the cluster was held" in factory["account"]
        pool.sh(f"{factory['fix']['command']} && condor_rm {held}.0", "alice")
        await_job(f"{held}.1")
        assert factories(held) == []

        await_job(f"{broken}.1")
        pool.sh(f"condor_rm {broken}.0", "alice")
        (factory,) = wait_for(lambda: factories(broken), "the factory to fail")
        assert "paused after 2 jobs of 3: failed to create ClassAd" in factory["account"]
        assert factory["fix"]["command"] is None

        for proc in 0, 1:
            await_job(f"{deleted}.{proc}")
            pool.sh(f"condor_rm {deleted}.{proc}", "alice")
        wait_for(lambda: not pool.sh(f"condor_q -factory {deleted} -af ClusterId"), "its deletion")
        (factory,) = wait_for(lambda: factories(deleted), "its jobs' history")
        assert "ended after 2 jobs of 3" in factory["account"]
    finally:
        pool.run(f"condor_rm {held} {broken} {deleted}", "alice")


@on(DEFAULTS)
def test_the_lines_to_request_next_have_their_effect(pool):
    used = {
        "RequestCpus": 4, "RemoteUserCpu": 3500, "RequestDisk": 1 << 20, "DiskUsage": 10_000,
        "MemoryUsage": 100, "RequestGPUs": 4, "GPUsAverageUsage": 0.9, "GPUsMemoryUsage": 3000,
        "GPUsMinMemory": 40_000, "AllowedExecuteDuration": 3700,
    }  # fmt: skip
    history = f"{pool.new_folder()}/history"
    ads = (jobads.values(proc=proc, **used) for proc in (0, 1))
    pool.guest.write(history, jobads.history_text(*ads), "alice")
    answer = why(pool, history)
    lines = answer["requests"][0]["lines"]
    lines += re.findall(r"`(.* = .*?)`", answer["jobs"][0]["fix"]["advice"].partition("memory.")[2])
    cluster = submitted(pool, "\n".join([NEVER_MATCHES, "hold = true", *lines, "queue\n"]))
    names = "RequestMemory RequestCpus RequestDisk RequestGPUs AllowedExecuteDuration GPUsMinMemory"
    got = pool.sh(f"condor_q {cluster} -af {names}; condor_rm {cluster}", "alice")
    assert got.split()[:6] == ["128", "1", "12288", "1", "4608", "4096"], lines


@on(DEFAULTS)
@thorough
def test_a_failed_dag_is_resumed_without_its_finished_node(pool):
    folder = pool.new_folder()
    for name, text in {
        "node.sh": "#!/bin/sh\necho $1 >>runs\n[ $1 = first ] || [ -e repaired ]\n",
        "node.sub": "universe = local\nexecutable = node.sh\narguments = $(JOB)\nqueue\n",
        "my.dag": "JOB first node.sub\nJOB second node.sub\nPARENT first CHILD second\n",
    }.items():
        pool.guest.write(f"{folder}/{name}", text, "alice", 0o755)

    def run(command):
        said = pool.sh(f"export _CONDOR_DAGMAN_USER_LOG_SCAN_INTERVAL=1; {command}", "alice")
        dagman = re.search(r"to cluster (\d+)", said)[1]
        query = f"condor_history -limit 1 {dagman} -af ExitCode"
        return dagman, int(wait_for(lambda: pool.sh(query), "the DAG's end"))

    dagman, exit_code = run(f"cd {shlex.quote(folder)}; condor_submit_dag my.dag")
    assert exit_code == 1
    (listed,) = (job for job in why(pool, "")["jobs"] if job["id"] == f"{dagman}.0")
    (resume,) = re.findall(r".*condor_submit_dag .*", pool.sh(listed["fix"]["command"], "alice"))
    pool.guest.write(f"{folder}/repaired", "", "alice")
    assert run(resume)[1] == 0
    assert pool.guest.read(f"{folder}/runs").split() == ["first", "second", "second"]
