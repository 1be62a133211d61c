"""What a submitter sees and does: `why`, the print formats, the event log and the recipes."""

import json
import shlex

from tests.guest.image import PROJECT
from tests.guest.machine import wait_for
from tests.guest.pool import Job
from tests.pool.sites import on, thorough

EXAMPLES = PROJECT / "examples"
FORMATS = "/etc/condor/config.d/condor-hooks"
SMALL = "request_disk = 10M\nshould_transfer_files = YES\nlog = log\nqueue"


def copy_example(pool, folder, name, memory=64):
    """As shipped, but small enough for the guest."""
    text = (EXAMPLES / name).read_text().replace("= 1024", f"= {memory}")
    text = text.replace("\nqueue", f"\n{SMALL}")
    pool.guest.write(f"{folder}/{name.rpartition('/')[2]}", text, "alice", 0o755)


def new_case(pool, script):
    folder = pool.new_folder()
    head = f"#!/bin/bash\nCASE={folder}\necho run >>$CASE/runs\n"
    pool.guest.write(f"{folder}/job.sh", f"{head}{script}\n", "alice", 0o755)
    return folder


def submit_example(pool, name, script, *settings, memory=64):
    folder = new_case(pool, script)
    copy_example(pool, folder, name, memory)
    words = [word for setting in settings for word in ("-append", setting)]
    answer = pool.sh(f"cd {folder}; condor_submit -terse {shlex.join(words)} {name}", "alice")
    return Job(pool, answer.split()[0], folder, "alice")


def why(job, options=""):
    (answer,) = json.loads(job.command("condor-hooks why", f"--json {options}"))["jobs"]
    return answer


@on("nested")
@thorough
def test_the_retry_recipe_grows_the_request_until_the_job_fits(pool):
    job = submit_example(pool, "retry-with-more-memory.sub", "hog 80", memory=64)
    ad = job.finished(despite_holds=True)
    assert (ad["ChirpExitClass"], ad["ExitCode"], ad["ChirpMemoryLimitMB"]) == ("Exited", 0, 128)
    assert job.runs == 2
    assert "The job reached its memory limit of 64 MB" in job.file("log")
    assert "condor-hooks: Exited: The job exited by itself with code 0." in job.file("log")

    answer = why(job, "-name NODE1 -pool 127.0.0.1")
    assert answer["headline"] == "succeeded"
    assert [run["class"] for run in answer["earlier_runs"]] == ["OutOfMemory"]
    listing = job.command("condor_history", f"-pr {FORMATS}/condor_history.cpf")
    assert listing.splitlines()[1].split()[4:] == [
        "C",
        "0",
        "Exited",
        f"{ad['ChirpMemoryPeakMB']}/128",
    ]

    for command in (
        "condor-hooks report --json",
        "condor-hooks report --json -name node1",
        "PATH=/without-condor $(command -v condor-hooks) report --json -name node1",
        "condor_history -long | condor-hooks report --json -",
    ):
        report = json.loads(pool.sh(command, "alice"))
        assert report["users"]["alice"]["OutOfMemory"] >= 1, command
        assert report["nodes"]["node1"]["Exited"] >= 1, command


@on("nested")
@thorough
def test_the_retry_recipe_stops_at_its_cap_and_the_command_from_why_fixes_the_job(pool):
    job = submit_example(pool, "retry-with-more-memory.sub", "hog 70 0.1", "cap_mb=56", memory=40)
    job.held(count=2)
    assert job.command("condor_q", "-af RequestMemory PeriodicRelease").split() == ["56", "false"]

    told = job.command("condor-hooks why")
    assert told.startswith(f"Job {job.id} ran out of the memory that it asked for.")
    assert " limit\n" in told
    fixed = pool.run(f"{told.splitlines()[-1]} --yes", "alice")
    # The recipe's periodic_release reacts to the larger request too, and may come first.
    assert fixed.returncode == 0 or "not held to be released" in fixed.stderr + fixed.stdout
    ad = job.finished(despite_holds=True)
    assert (ad["ChirpExitClass"], ad["ChirpMemoryLimitMB"], job.runs) == ("Exited", 112, 3)


TALKS_THEN_HOGS = "echo said; echo complained >&2; hog 200"


def assert_held_with_output(job):
    ad = job.held()
    assert (ad["ChirpExitClass"], ad["HoldReasonSubCode"]) == ("OutOfMemory", 102)
    assert "reached its memory limit of 64 MB" in ad["ChirpExitReason"]
    assert job.file("job.out") == "said\n"
    assert job.file("job.err").startswith("complained\n")
    job.command("condor_rm")
    return ad


@on("nested")
def test_the_hold_recipe_brings_back_the_output(pool):
    ad = assert_held_with_output(submit_example(pool, "hold-with-output.sub", TALKS_THEN_HOGS))
    assert (ad["HoldReasonCode"], ad["HoldReason"]) == (3, ad["ChirpExitReason"])


@on("nested")
def test_streaming_brings_back_the_output_where_the_node_must_hold(pool):
    streams = ("stream_output = true", "stream_error = true", '+OomPolicy = "hold"')
    assert_held_with_output(submit_example(pool, "hold-with-output.sub", TALKS_THEN_HOGS, *streams))


@on("nested")
def test_a_dag_retries_an_outside_kill_and_gives_up_on_a_crash(pool):
    folder = new_case(
        pool,
        "if [ $(wc -l <$CASE/runs) = 1 ]; then exec -a $CASE sleep 600; fi\nkill -SEGV $$",
    )
    for name in ("workflow.dag", "analysis.sub", "act-on-class.sh"):
        copy_example(pool, folder, f"dag/{name}")
    quick = "_CONDOR_DAGMAN_USER_LOG_SCAN_INTERVAL=1"
    pool.sh(f"cd {folder}; {quick} condor_submit_dag workflow.dag", "alice")
    pid = wait_for(lambda: pool.run(f"pgrep -xf '{folder} 600'").stdout, "the first run")
    pool.sh(f"kill -KILL {pid}")
    wait_for(lambda: pool.guest.read(f"{folder}/workflow.dag.rescue001"), "the DAG to give up")
    nodes = f'Iwd == "{folder}" && DAGNodeName == "analysis"'
    classes = pool.sh(f"condor_history -forwards -constraint '{nodes}' -af ChirpExitClass")
    assert classes.split() == ["ExternalKill", "Crashed"]


@on("nested")
def test_one_command_fixes_each_group_of_a_cluster(pool):
    """These jobs are born held, with a verdict written for them, and never match a slot."""
    description = (
        "executable = /bin/true\nhold = true\nrequirements = false\nrequest_memory = 64\n"
        '+JobCurrentStartDate = 1\n+ChirpExitRun = 1\n+ChirpExitClass = "OutOfMemory"\n'
        "+ChirpMemorySuggestedMB = $(size)\n"
    )
    sizes = [128] * 4 + [256, 128, 256]
    rows = "\n".join(map(str, sizes))
    description += f"queue size from (\n{rows}\n)\n"
    cluster = pool.sh("condor_submit -terse", "alice", stdin=description).partition(".")[0]
    for group in json.loads(pool.sh(f"condor-hooks why {cluster} --json", "alice"))["groups"]:
        pool.sh(group["fix"]["command"], "alice")
    after = pool.sh(f"condor_q {cluster} -af JobStatus RequestMemory; condor_rm {cluster}", "alice")
    assert after.splitlines()[: len(sizes)] == [f"1 {size}" for size in sizes]


@on("nested")
def test_an_unknown_job_or_schedd_is_one_line(pool):
    for arguments, expected in (
        ("why 987654.0", "the local schedd has no job 987654.0 in its queue or recent history"),
        ("why 1.0 -name elsewhere", "the pool has no schedd named elsewhere; it has node1"),
    ):
        done = pool.run(f"condor-hooks {arguments}", "alice")
        assert (done.returncode, done.stdout, done.stderr.count("\n")) == (1, "", 1)
        assert expected in done.stderr
