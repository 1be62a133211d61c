"""`why` and `report` on a live schedd. These jobs never match a slot, and so cost little."""

import json

from tests.guest.machine import wait_for
from tests.pool.sites import alone, on, thorough

BORN_HELD = "executable = /bin/true\nhold = true\nrequirements = false\n"
# Nothing listens on this port of the guest.
GONE_SCHEDD = """\
MyType = "Scheduler"
Name = "gone@node1"
Machine = "node1"
MyAddress = "<127.0.0.1:9>"
ScheddIpAddr = "<127.0.0.1:9>"
"""


@on("nested-service")
@thorough
def test_why_alone_explains_the_callers_jobs_and_report_names_a_silent_schedd(pool):
    job_id = pool.sh("condor_submit -terse", "alice", stdin=f"{BORN_HELD}queue\n").split()[0]
    try:
        jobs = json.loads(pool.sh("condor-hooks why --json", "alice"))["jobs"]
        assert {job["owner"] for job in jobs} == {"alice"}
        assert {job["id"]: job["headline"] for job in jobs}[job_id] == "was held on request"

        pool.sh("condor_advertise UPDATE_SCHEDD_AD", stdin=GONE_SCHEDD)
        wait_for(lambda: "gone@" in pool.sh("condor_status -schedd -af Name"), "the second schedd")
        report = json.loads(pool.sh("condor-hooks report -global --json", "alice"))
        assert report["unanswered"] == ["gone@node1"]
        assert report["standings"]["never ran"] >= 1
        assert "gone@node1 did not answer, so its jobs are missing" in " ".join(report["notes"])
    finally:
        gone = 'MyType = "Query"\nTargetType = "Scheduler"\nName = "gone@node1"\n'
        pool.run(
            "condor_advertise INVALIDATE_SCHEDD_ADS",
            stdin=f'{gone}Requirements = Name == "gone@node1"\n',
        )
        pool.run(f"condor_rm {job_id}", "alice")


@on("carried")
@alone
@thorough
def test_a_schedd_that_is_busy_for_longer_than_the_bindings_wait_is_waited_for(pool):
    folder = pool.new_folder()
    pool.guest.write(f"{folder}/err", "", "alice")
    pool.sh("pkill -STOP -x condor_schedd")
    try:
        pool.sh(f"cd {folder}; condor-hooks report --json -name node1 >out 2>err </dev/null &")
        said = wait_for(lambda: pool.guest.read(f"{folder}/err"), "the first attempt's end")
    finally:
        pool.sh("pkill -CONT -x condor_schedd")
    assert said == "condor-hooks: the schedd node1 is busy; waiting up to 3 minutes\n"
    wait_for(lambda: pool.guest.read(f"{folder}/out").endswith("}\n"), "the report")
    assert "standings" in json.loads(pool.guest.read(f"{folder}/out"))
