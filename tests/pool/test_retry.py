"""`retry` and `why --watch` on a live schedd. At each site, one test has the user dave to itself."""

import json
import re
import shlex

from condor_hooks.retry.description import WholeAd
from tests.guest.machine import DEADLINE_S, wait_for
from tests.pool.sites import CARRY, alone, everywhere, on, thorough

FIT = r"""#!/bin/bash
export PATH=$PATH:/usr/bin:/usr/local/bin:/opt/guest/bin
echo $1 >>$FOLDER/runs
case $1 in
large) hog 90 || exit ;;
remote) mkdir $FOLDER/server-was-down 2>/dev/null &&
    { echo 'curl: (22) The requested URL returned error: 503' >&2; exit 22; } ;;
odd) [ -e $FOLDER/repaired ] ||
    { printf 'Traceback (most recent call last):\n  File "fit.py", line 9, in <module>\nKeyError: %s\n' "'mass'" >&2; exit 1; } ;;
esac
echo "fitted $1 with $2"
"""
SWEEP = """\
executable = fit.sh
arguments = $(sample) $(model)
environment = FOLDER=$ENV(PWD)
request_memory = 64
request_disk = 10M
should_transfer_files = YES
output = $(sample).out
error = $(sample).err
log = sweep.log
queue sample in small, large, remote, odd
"""
IN_A_TERMINAL = "python3 -c 'import pty, sys; sys.exit(pty.spawn(sys.argv[1:]) > 0)'"
SAMPLES = ["large", "odd", "remote", "small"]
# A watch that does not end is stopped before the guest gives up on it, so that its output is seen.
WATCH = f"timeout {2 * DEADLINE_S} condor-hooks why --watch"


class Folder:
    def __init__(self, pool, user):
        self.pool, self.user, self.path = pool, user, pool.new_folder(user)

    def write(self, name, text):
        self.pool.guest.write(f"{self.path}/{name}", text, self.user, 0o755)

    def read(self, name):
        return self.pool.guest.read(f"{self.path}/{name}")

    def run(self, command, **options):
        done = self.pool.run(
            f"cd {self.path}; {command}", self.user, seconds=3 * DEADLINE_S, **options
        )
        print(f"$ {command}\n{done.stdout}{done.stderr}", flush=True)
        return done

    def sh(self, command, **options):
        done = self.run(command, **options)
        assert done.returncode == 0, f"{command}\n{done.stdout}{done.stderr}"
        return done.stdout

    def submit(self, command):
        return re.search(r"to cluster (\d+)", self.sh(command))[1]

    def retry(self, arguments):
        answer = json.loads(self.sh(f"condor-hooks retry --json {arguments}"))
        return {job["id"]: job for job in answer["jobs"]}

    def whole_ad(self, job_id):
        return wait_for(lambda: self.pool.sh(f"condor_history -long -limit 1 {job_id}"), job_id)


def printed_commands(text):
    return list(dict.fromkeys(re.findall(r"^ +(condor-hooks retry .*)", text, re.M)))


def mend_a_sweep(pool, submitter, takes_ids):
    here = Folder(pool, "dave" if not takes_ids else "erin")
    here.write("fit.sh", FIT)
    here.write("sweep.sub", SWEEP)
    cluster = here.submit(f"{submitter} model=gauss sweep.sub")
    here.write("sweep.sub", "This file has changed since.\n")

    watched = here.run(f"{WATCH} {cluster if takes_ids else ''}")
    assert watched.returncode == 1, watched.stdout + watched.stderr
    assert watched.stdout.count("What to do") == 3 and "\x1b" not in watched.stdout, watched.stdout
    assert "4 jobs: 1 succeeded, 2 failed, 1 held." in watched.stdout
    succeeded = here.sh("stat -c '%i %z' small.*")
    commands = printed_commands(here.sh(f"condor-hooks why {cluster}"))
    (after_repair,) = (command for command in commands if "--all" in command)
    assert len(commands) == 4  # one for each group, and one for both that need no repair

    if takes_ids:
        # Two of these runs take each job, and the second must find the work done.
        commands.remove(after_repair)
        at_once = " ".join(f"{command} --yes &" for command in commands)
        said = here.sh(f"{at_once} wait")
        assert said.count("Queued 1 job again") == said.count("Released 1 job") == 1, said
    else:
        unasked = here.run("condor-hooks retry")
        assert unasked.returncode == 1 and "changed nothing" in unasked.stderr
        said = here.sh(f"{IN_A_TERMINAL} condor-hooks retry", stdin="y\n")
        assert "Released 1 job. Queued 1 job again" in said and "Left alone: 1 job" in said, said

    here.write("repaired", "")
    here.sh(f"{after_repair} --yes")
    assert "4 jobs: 4 succeeded." in here.sh(f"{WATCH} sweep.log")
    assert "All have now succeeded, 2 of them after a retry" in here.sh(
        f"condor-hooks why {cluster}"
    )
    assert here.retry(f"--all --yes {cluster if takes_ids else ''}") == {}

    assert sorted(here.read("runs").split()) == sorted([*SAMPLES, "large", "odd", "remote"])
    assert [here.read(f"{one}.out") for one in SAMPLES] == [
        f"fitted {one} with gauss\n" for one in SAMPLES
    ]
    assert here.sh("stat -c '%i %z' small.*") == succeeded
    assert "503" in here.read(f"remote.err.{cluster}.2.run1")
    assert "KeyError" in here.read(f"odd.err.{cluster}.3.run1")
    assert here.read("odd.err") == ""


@on("nested-service", "carried")
@everywhere
def test_a_sweep_with_an_oom_a_flaky_job_and_a_bug_is_mended_by_the_printed_commands(pool):
    mend_a_sweep(pool, pool.site.submitter, takes_ids=pool.site.submitter == CARRY)


@on("carried")
@thorough
def test_a_sweep_is_mended_by_htcondors_own_record_alone(pool):
    mend_a_sweep(pool, "condor_submit", takes_ids=False)


ECHO = r"""#!/bin/bash
printf '%s|' "$@" "$NOTE" "$SITE"
[ $1 = good ] || [ -e $FOLDER/repaired ]
"""
AWKWARD = r"""executable = echo.sh
arguments = "$(item) $$([ProcId + 100]) $$(OpSys) 'a ""b"" \ é #c' $(DOLLAR)(item) $(DOLLAR)ENV(HOME)"
environment = "FOLDER=$ENV(PWD) NOTE='x\y'"
request_memory = 64
should_transfer_files = YES
output = out.$(Cluster).$(Process)
error = shared.err
log = log
+Awkward = ProcId * 2
max_materialize = 3
queue item in good, second, third
"""
ADDS_EACH_TIME = """
JOB_TRANSFORM_NAMES = $(JOB_TRANSFORM_NAMES) Awkward
JOB_TRANSFORM_Awkward @=end
  REQUIREMENTS isInteger(Awkward)
  EVALSET Environment strcat(Environment, regexp("SITE=", Environment) ? "+" : " SITE=+")
@end
"""
UNMATCHED = "executable = /bin/true\nrequirements = false\narguments = $(Process)\nqueue 2\n"


@on("managed-v1")
def test_a_job_is_queued_again_as_it_was_even_after_an_interruption(pool):
    pool.guest.write(f"{pool.config_dir}/zz-awkward", ADDS_EACH_TIME)
    pool.sh("condor_reconfig -schedd")
    here = Folder(pool, "erin")
    here.write("echo.sh", ECHO)
    here.write("awkward.sub", AWKWARD)
    cluster = here.submit("condor_submit awkward.sub")
    meant = here.submit(f"condor_submit <<<{shlex.quote(UNMATCHED)}")
    here.sh(f"condor_hold {meant}.0; condor_rm {meant}.1")
    watched = here.run(f"{WATCH} {cluster}")
    assert "3 jobs: 1 succeeded, 2 failed." in watched.stdout, watched.stdout + watched.stderr
    first_outputs = [here.read(f"out.{cluster}.{proc}") for proc in (1, 2)]
    assert first_outputs[1].startswith('third|102|LINUX|a "b" \\ é #c|$(item)|$ENV(HOME)|x\\y|+')
    shared = here.sh("stat -c '%i %z' shared.err")

    here.write("repaired", "")
    here.write("broken/condor_release", "#!/bin/sh\nkill -9 $PPID\n")
    killed = here.run(f"PATH=$PWD/broken:$PATH condor-hooks retry --all --yes {cluster}.1-2")
    assert killed.returncode != 0
    jobs = here.retry(f"--all --yes {cluster} {meant}")
    new = [job_id for job_id, job in jobs.items() if job["action"] == "finish"]
    assert [jobs[job_id]["first_id"] for job_id in new] == [f"{cluster}.1", f"{cluster}.2"]
    assert {job["action"] for job_id, job in jobs.items() if job_id not in new} == {"leave"}
    assert "3 jobs: 3 succeeded." in here.sh(f"{WATCH} {cluster}")

    for proc, job_id, output in zip((1, 2), new, first_outputs):
        name = f"out.{cluster}.{proc}"
        assert here.read(name) == here.read(f"{name}.{cluster}.{proc}.run1") == output
        assert here.read(f"shared.err.retry-{cluster}.{proc}") == ""
        old, now = (WholeAd(here.whole_ad(one)) for one in (f"{cluster}.{proc}", job_id))
        assert now.integer("NumJobStarts") == 1 and "NumHolds" not in now
        names = {*old.as_submitted(), *now.as_submitted()}
        changed = {
            n: now.expression(n) for n in names if old.with_its_numbers(n) != now.expression(n)
        }
        changed.pop("DiskUsage", None)  # Each run measures it.
        assert changed == {
            "CondorHooksRetryOf": f'"{cluster}.{proc}"',
            "Err": f'"shared.err.retry-{cluster}.{proc}"',
        }
    assert here.sh("stat -c '%i %z' shared.err") == shared
    assert here.sh(f"condor_q {meant} -af JobStatus; condor_rm {meant}").startswith("5\n")


WITH_A_PROXY = """executable = /bin/false
x509userproxy = proxy
request_memory = 64
log = log
queue
"""


def _make_proxy(here, last_day):
    here.sh(
        "openssl req -x509 -quiet -newkey rsa:2048 -nodes -subj /CN=erin -keyout key -out cert "
        f"-not_before 20200101000000Z -not_after {last_day}000000Z\n"
        "cat cert key >proxy; chmod 600 proxy"
    )


@on("nested")
@thorough
def test_a_job_is_not_queued_again_with_a_proxy_that_has_expired(pool):
    here = Folder(pool, "erin")
    here.write("job.sub", WITH_A_PROXY)
    _make_proxy(here, "20370101")
    cluster = here.submit("condor_submit job.sub")
    here.whole_ad(f"{cluster}.0")
    _make_proxy(here, "20210101")
    refused = here.run(f"condor-hooks retry --all --yes {cluster}")
    assert refused.returncode == 1 and "expired" in refused.stderr, refused.stderr
    _make_proxy(here, "20370101")
    new_id = here.retry(f"--all --yes {cluster}")[f"{cluster}.0"]["new_id"]
    assert WholeAd(here.whole_ad(new_id)).text("x509userproxysubject") == "/CN=erin"


@on("nested")
def test_a_failed_job_that_stays_in_the_queue_is_found(pool):
    job = pool.submit("exit 3", user="dave", extra="leave_in_queue = JobStatus == 4")
    job.settled()
    found = json.loads(pool.sh("condor-hooks why --json", "dave"))["jobs"]
    job.command("condor_rm")
    assert {one["id"]: one["exit_code"] for one in found}[job.id] == 3


IN_THEIR_OWN_FOLDERS = """\
executable = fit.sh
arguments = $(sample)
environment = FOLDER=$ENV(PWD)
request_memory = 64
request_disk = 10M
should_transfer_files = YES
output = fit.out
error = fit.err
log = sweep.log
# This is what output_directory sets, which came to condor_submit later than to the shadow.
+OutputDirectory = "results/of $(sample)"
+WantIOProxy = true
queue sample in large, odd
"""


@on("nested-service")
@thorough
def test_stderr_is_found_and_kept_in_each_jobs_output_directory(pool):
    here = Folder(pool, "erin")
    here.write("fit.sh", FIT.replace("case $1", "echo fitting $1 >&2\ncase $1"))
    here.write("sweep.sub", IN_THEIR_OWN_FOLDERS)
    cluster = here.submit("condor_submit sweep.sub")
    here.run(f"{WATCH} {cluster}")
    for proc, (sample, line) in enumerate([("large", "fitting large"), ("odd", "KeyError")]):
        assert line in here.read(f"results/of {sample}/fit.err")
        (job,) = json.loads(here.sh(f"condor-hooks why --json {cluster}.{proc}"))["jobs"]
        assert job["stderr"]["path"] == f"{here.path}/results/of {sample}/fit.err"
    assert not here.read("fit.err")

    here.write("repaired", "")
    new_id = here.retry(f"--all --yes {cluster}.1")[f"{cluster}.1"]["new_id"]
    assert WholeAd(here.whole_ad(new_id)).integer("ExitCode") == 0
    assert here.read("results/of odd/fit.err") == "fitting odd\n"
    assert "KeyError" in here.read(f"results/of odd/fit.err.{cluster}.1.run1")
    here.sh(f"condor_rm {cluster}.0")


SECOND_SCHEDD = """
install -d -o condor /var/lib/condor/second; cd /var/lib/condor/second
export _CONDOR_SCHEDD_NAME=second@node1 _CONDOR_SPOOL=$PWD _CONDOR_HISTORY=$PWD/history
export _CONDOR_SCHEDD_ADDRESS_FILE=$PWD/address _CONDOR_SCHEDD_SUPER_ADDRESS_FILE=$PWD/super
export _CONDOR_SCHEDD_DAEMON_AD_FILE=$PWD/ad _CONDOR_SCHEDD_LOG=/var/log/condor/SecondSchedLog
_CONDOR_USE_SHARED_PORT=false condor_schedd -b -pidfile $PWD/pid <&- >/dev/null 2>&1
"""


@on("nested-service")
@alone
@thorough
def test_jobs_of_another_schedd_run_again_there(pool):
    there, here = "-name second@node1", Folder(pool, "erin")
    here.write("fit.sh", FIT)
    here.write("sweep.sub", SWEEP)
    pool.sh(SECOND_SCHEDD)
    try:
        wait_for(lambda: "second@" in pool.sh("condor_status -schedd -af Name"), "its ad")
        cluster = here.submit(f"condor_submit {there} sweep.sub")
        assert here.run(f"{WATCH} {there} {cluster}").returncode == 1
        here.write("repaired", "")
        assert len(here.retry(f"{there} --all --yes {cluster}")) == 3
        here.sh(f"{WATCH} {there} {cluster}")
        assert not here.retry(f"{there} --all --yes {cluster}")
        assert sorted(here.read("runs").split()) == sorted([*SAMPLES, "large", "odd", "remote"])
        assert not pool.sh(f"condor_history -constraint 'Iwd == \"{here.path}\"' -af ClusterId")
    finally:
        pool.sh("kill $(cat /var/lib/condor/second/pid)")
