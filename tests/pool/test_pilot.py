"""A personal HTCondor inside a job, which gives its payloads cgroups of its own."""

from tests.guest.pool import BASE_CONFIG, EXECUTED, personal_config
from tests.pool import expect
from tests.pool.sites import on

# FS authentication goes through /tmp, and HTCondor gives the pilot one of its own.
PILOT_CONFIG = """
COLLECTOR_HOST = 127.0.0.1:9700
SEC_DEFAULT_AUTHENTICATION_METHODS = CLAIMTOBE
CREATE_CGROUP_WITHOUT_ROOT = true
CGROUP_MEMORY_LIMIT_POLICY = hard
"""


@on("managed-v2")
def test_a_payloads_oom_holds_neither_the_pilot_nor_another_payload(pool):
    folder = pool.new_folder()
    config = personal_config(folder) + BASE_CONFIG + PILOT_CONFIG
    pool.guest.write(f"{folder}/config", config, "alice")
    pilot = pool.submit(
        "mkdir $CASE/{logs,spool,execute,config.d}\n"
        "CONDOR_CONFIG=$CASE/config condor_master -f & await go; kill -QUIT $!; wait",
        memory=400,
        extra='+OomPolicy = "continue"',
        folder=folder,
    )
    inner = pool.inner(folder)
    pilot.wait(lambda: "slot1" in inner.run("condor_status -af Name").stdout, "its startd")
    other = inner.submit("cp /proc/self/cgroup $CASE/cgroup; mv $CASE/{cgroup,ready}; await go")
    assert "/job-" in other.wait_for_file("ready")
    assert "/main" not in other.file("ready")

    # What becomes of this payload is up to the pilot's own HTCondor.
    greedy = inner.submit("exec hog 200")
    assert greedy.held()["HoldReasonCode"] == 34

    other.touch("go")
    expect.exit_code(other.finished(), 0)
    pilot.touch("go")
    ad = pilot.finished()
    expect.verdict(ad, "Exited", OomVictim="hog")
    assert (pilot.events().count(EXECUTED), other.runs) == (1, 1)
