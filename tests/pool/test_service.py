"""The node service: who did it, the cgroups it makes, and its own faults."""

import re

from tests.guest.machine import wait_for
from tests.guest.pool import EXECUTED
from tests.pool import expect
from tests.pool.conditions import WRITES_TO_FROZEN_DISK, frozen_disk
from tests.pool.sites import DEFAULTS, MANAGED, WITH_SERVICE, alone, on, thorough

WAITS = "again && exit; await_sampling; exec hog 1 0 $CASE/ready"
ASK = (
    "/opt/condor-hooks/bin/python -c 'import sys; from condor_hooks.protocol import requests; "
    'print(requests.ask(sys.argv[1], Run=1, Action="hold", Signal=9).expressions)\''
)


def _started(pool, script=WAITS, **options):
    job = pool.submit(script, **options)
    job.wait_for_file("ready")
    return job


@on(*WITH_SERVICE)
def test_a_cron_job_that_has_since_exited_is_named(pool):
    job = _started(pool)
    pids = job.pids()
    # The supervisor dies too, as when a desktop session is restarted.
    tidy = pool.program("nightly-tidy", f"kill -9 {pids['condor-hooks']} {pids['hog']}; true")
    pool.guest.write("/etc/cron.d/tidy", f"@reboot root {tidy}\n")
    pool.sh("cron")
    ad = job.finished()
    pool.sh("kill $(cat /run/crond.pid)")
    expect.verdict(ad, "ExternalKill", KillSignal=9, ExitVerified=True)
    assert re.fullmatch(r"nightly-tidy \(pid \d+, root, under (sh, )?cron.*\)", ad["ChirpKilledBy"])
    assert f"killed by SIGKILL from {ad['ChirpKilledBy']}" in ad["ChirpExitReason"]


@on("managed-v2")
def test_the_senders_unit_is_named(pool):
    job = _started(pool)
    unit = "/sys/fs/cgroup/system.slice/gdm.service"
    pool.sh(
        f"mkdir -p {unit}; echo 0 >{unit}/cgroup.procs; /bin/kill -9 {job.pids()['hog']}\n"
        f"until grep -q ExternalKill {job.folder}/log; do sleep 1; done"
    )
    assert ", root, in gdm.service, under bash" in job.finished()["ChirpKilledBy"]


@on(*WITH_SERVICE)
def test_earlyoom_is_a_memory_shortage(pool):
    job = _started(pool)
    pool.sh(pool.program("earlyoom", f"kill {job.pids()['hog']}"))
    assert expect.history(expect.ran_again(job)) == ["NodeOutOfMemory", "Exited"]
    assert "The node ran short of memory and earlyoom (pid" in job.file("log")


@on("managed-v2")
@thorough
def test_requeues_stop_after_five(pool):
    job = pool.submit("exec hog 1 0 $CASE/ready$(wc -l <$CASE/runs)")
    for run in range(1, 7):
        job.wait_for_file(f"ready{run}")
        pool.sh(pool.program("systemd-oomd", f"kill -9 {job.pids()['hog']}"))
    ad = job.finished()
    expect.exit_code(ad, 137)
    assert expect.history(ad) == ["NodeOutOfMemory"] * 6
    assert "it is not run again" in ad["ChirpExitReason"]


@on(*MANAGED, "managed-hybrid")
def test_the_slots_cgroup(pool):
    job = _started(pool, "hog 30 0 $CASE/ready & await go; kill $!; wait", extra="request_cpus = 3")
    slot = job.cgroup().rsplit("/", 2)[0]
    limit = str((64 + 48) * 1024 * 1024)
    expected = {
        "v2": {f"{slot}/memory.max": limit, f"{slot}/cpu.weight": "300", f"{slot}/memory.swap.max": "0"},
        "v1": {
            f"{slot}/memory.limit_in_bytes": limit,
            f"{slot.replace('/memory/', '/cpu,cpuacct/')}/cpu.shares": "300",
        },
        "hybrid": {f"{slot}/memory.memsw.limit_in_bytes": limit, f"{slot}/cpu.shares": "300"},
    }[pool.site.cgroups]  # fmt: skip
    assert {path: pool.guest.read(path).strip() for path in expected} == expected
    assert set(pool.sh(f"stat -c %U {' '.join(expected)}").split()) == {"root"}
    job.touch("go")
    expect.verdict(job.finished(), "Exited")
    job.wait(lambda: all(pool.guest.read(path) is None for path in expected), "its removal")


def _top(pool):
    return "/sys/fs/cgroup/memory" if pool.site.cgroups == "v1" else "/sys/fs/cgroup"


@on(*WITH_SERVICE)
def test_an_escaped_process_is_put_back(pool):
    job = _started(pool, "echo >$CASE/ready; await go")
    home = job.cgroup()
    pool.sh(f"echo {job.pids()['job.sh']} >{_top(pool)}/cgroup.procs")
    job.wait(lambda: job.cgroup() == home, "its return")
    job.touch("go")
    ad = job.finished()
    expect.verdict(ad, "Exited", OomKills=0)
    assert ad["ChirpEscapedCount"] >= 1


@on(*WITH_SERVICE)
def test_a_deleted_cgroup_is_restored_with_its_limit(pool):
    job = _started(
        pool,
        "exec perl -e 'open F, qq(>$ARGV[0]/ready); sleep 1 until -e qq($ARGV[0]/go); exec qw(hog 100 0.1)' $CASE",
    )
    pid = job.pids()["perl"]
    home = pool.cgroup_of(pid)
    slot = home.rsplit("/", 2)[0]
    pool.sh(
        f"until for p in $(find {slot} -name cgroup.procs | xargs cat); do echo $p >{_top(pool)}/cgroup.procs; done\n"
        f"  find {slot} -depth -type d | xargs rmdir; do :; done"
    )
    job.wait(lambda: pool.cgroup_of(pid) == home, "its return")
    job.touch("go")
    assert expect.held_for_memory(job)["ChirpEscapedCount"] >= 1


@on(*MANAGED)
def test_stale_cgroups_are_cleared(pool):
    # On v1, in one of the two hierarchies only.
    stale = f"{_top(pool)}/condor-hooks/starter-1-999999/job-7/main"
    pool.sh(f"mkdir -p {stale}")
    expect.verdict(pool.submit("true").finished(), "Exited", OomKills=0)
    wait_for(lambda: pool.run(f"test -e {stale.rsplit('/', 2)[0]}").returncode, "the sweep")


@on("managed-v2")
@alone
@thorough
def test_a_job_that_never_asks_still_gets_its_limit(pool):
    # A job could bring this about itself, with a preloaded library.
    with pool.replaced("job-wrapper", '#!/bin/sh\nexec "$@"\n'):
        job = _started(pool, "echo >$CASE/ready; await go; exec hog 300")
    job.wait(lambda: "/unsupervised-" in job.cgroup(), "its placement")
    job.touch("go")
    expect.exit_signal(job.finished(), 9)


@on("managed-v2")
def test_one_user_can_neither_read_nor_affect_anothers_job(pool):
    alices = _started(pool, "echo >$CASE/ready; await go")
    bobs = pool.submit(
        f"for r in register started ending act concluded chirp; do {ASK} $r; done",
        user="bob",
    )
    bobs.finished()
    assert (bobs.file("out"), bobs.file("err").count("not started by a starter")) == ("", 6)
    for request in ("ending", "act", "relay"):
        assert "refused" in pool.run(f"{ASK} {request}", "bob").stderr
    assert "Permission denied" in pool.run("ls /run/condor-hooks/jobs", "bob").stderr
    slot = alices.cgroup().rsplit("/", 2)[0]
    assert "Permission denied" in pool.run(f"mkdir {slot}/x", "bob").stderr
    alices.touch("go")
    expect.verdict(alices.finished(), "Exited", EscapedCount=0)


FLOOD = """
import os, socket, sys, time
def connect():
    connection = socket.socket(socket.AF_UNIX)
    connection.connect("/run/condor-hooks/node.sock")
    return connection
huge = connect()
huge.sendall(os.urandom(5000).replace(b"\\n", b" "))
print(huge.recv(200).decode().strip())
slow = connect()
slow.sendall(b"Request")
print(slow.recv(200).decode().strip())
idle = [connect() for _ in range(400)]
print("turned away:", idle[-1].recv(1) == b"", flush=True)
open(sys.argv[1] + "/flooding", "w").close()
while not os.path.exists(sys.argv[1] + "/stop"):
    idle = idle[100:] + [connect() for _ in range(100)]
    time.sleep(0.5)
"""


@on("managed-v1")
@alone
@thorough
def test_requests_are_bounded_and_a_flood_costs_no_other_user(pool):
    folder = pool.new_folder("bob")
    pool.guest.write(f"{folder}/flood.py", FLOOD, "bob")
    pool.sh(f"timeout 200 python3 {folder}/flood.py {folder} >{folder}/out 2>&1 &", "bob")
    try:
        wait_for(lambda: pool.guest.read(f"{folder}/flooding") is not None, "the flood")
        expect.held_for_memory(pool.submit("hog 100"), OomVictim="hog")
    finally:
        pool.guest.write(f"{folder}/stop", "", "bob")
    assert pool.guest.read(f"{folder}/out").splitlines() == [
        'Error = "a request is one ad of at most 4096 bytes"',
        'Error = "out of time"',
        "turned away: True",
    ]


# Each thread blocks the signal, and gets too few of it to count as flooded by itself. After the file
# `churn`, the threads are replaced all the time.
FLOODS_ITS_THREADS = """exec python3 -ISc '
import os, signal, subprocess, sys, threading
folder = sys.argv[1]
beside = "/sys/fs/cgroup" + open("/proc/self/cgroup").read()[3:].rpartition("/")[0] + "/many"
for number in range(1500):
    os.makedirs(f"{beside}/{number}")
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGRTMIN])
def flood(count, rounds):
    done = threading.Event()
    threads = [threading.Thread(target=done.wait) for _ in range(count)]
    for thread in threads:
        thread.start()
    ids = [str(thread.native_id) for thread in threads]
    subprocess.run(["perl", "-e", f"kill q(RTMIN), @ARGV until {rounds}", *ids])
    done.set()
open(folder + "/ready", "w")
flood(200, f"-e q({folder}/churn)")
while not os.path.exists(folder + "/go"):
    flood(20, "$n++ > 200")' $CASE"""
TRACE = "/sys/kernel/tracing/instances/condor-hooks"


@on(DEFAULTS)
@alone
@thorough
def test_a_job_that_floods_many_threads_and_cgroups_costs_no_neighbour_its_verdict(pool):
    def signal_filter():
        return pool.guest.read(f"{TRACE}/events/signal/signal_generate/filter")

    def overruns():
        return re.search(r"(?m)^overrun: (\d+)", pool.guest.read(f"{TRACE}/per_cpu/cpu0/stats"))[1]

    def keeps_its_verdict(neighbour):
        neighbour.kill("hog", 34)  # the very signal of the flood
        ad = neighbour.finished()
        expect.verdict(ad, "ExternalKill", ExitVerified=True, KillSignal=34, LostCount=1)
        assert ad["ChirpKilledBy"].startswith("nightly-tidy")

    usual = signal_filter()
    first, second = (pool.submit("await_sampling; hog 1 0 $CASE/ready; exit 1") for _ in range(2))
    for neighbour in first, second:
        neighbour.wait_for_file("ready")
    flooder = _started(pool, f"ulimit -i 8; renice 19 $$; {FLOODS_ITS_THREADS}", user="bob")
    flooder.wait(lambda: re.search(r"pid<\d", signal_filter()), "its threads to be muted")
    before = overruns()
    keeps_its_verdict(first)
    assert overruns() == before
    flooder.touch("churn")
    flooder.wait(lambda: "pid>=" in signal_filter(), "all but its neighbours to be muted")
    keeps_its_verdict(second)
    flooder.touch("go")
    expect.verdict(flooder.finished(), "Exited", ExitVerified=True)
    flooder.wait(lambda: signal_filter() == usual, "the usual filter")
    flooder.wait(lambda: not pool.run("find /sys/fs/cgroup -name many").stdout, "its cgroups to go")


def _service_pid(pool):
    return pool.run("pgrep -x condor-hooks-d").stdout.strip()


def _wait_until_up(pool):
    wait_for(lambda: pool.run(f"{ASK} health").returncode == 0, "the service")
    pool.wait_for_machine("CondorHooksServiceUp", True)


@on(*WITH_SERVICE)
@alone
def test_a_killed_service_picks_its_jobs_up_again(pool):
    killed, oom = _started(pool), _started(pool, "echo >$CASE/ready; await go; hog 100")
    old = _service_pid(pool)
    pool.sh(f"kill -9 {old}")
    wait_for(lambda: _service_pid(pool) not in ("", old), "the restart")
    _wait_until_up(pool)
    supervisor = killed.pids()["condor-hooks"]
    killed.wait(lambda: "t" in pool.sh(f"ps -Lo state= -p {supervisor}"), "the new exit gate")
    pool.sh(f"/bin/kill -9 {killed.pids()['hog']} {supervisor}")
    oom.touch("go")
    assert killed.finished()["ChirpKilledBy"].startswith("kill (pid ")
    expect.held_for_memory(oom)


@on("nested-service", "managed-v2")
@alone
@thorough
def test_while_the_service_is_off(pool):
    running = _started(pool)
    pool.sh("condor_off -daemon CONDOR_HOOKS_NODE")
    try:
        pool.wait_for_machine("CondorHooksServiceUp", False)
        assert pool.sh("ls /sys/kernel/tracing/instances") == ""
        new = pool.submit("true")
        pool.sh(f"kill -9 {running.pids()['hog']}")
        ad = running.finished()
        expect.verdict(ad, "ExternalKill", ExitVerified=False, KilledBy=None)
        assert "the node service does not answer" in ad["ChirpExitReason"]
        if pool.site.managed:
            assert pool.sh("condor_status -constraint PartitionableSlot -af Start") == "false\n"
            assert EXECUTED not in new.events()
        else:
            assert "does not answer" in new.finished()["ChirpSupervisorError"]
    finally:
        pool.sh("condor_on -daemon CONDOR_HOOKS_NODE")
        _wait_until_up(pool)
    assert new.finished()["ChirpExitClass"] == "Exited"


def _restart_without_tracefs(pool, then="true"):
    old = _service_pid(pool)
    pool.sh(
        f"kill -STOP $(pgrep -x condor_master); kill {old}\n"
        "while [ -e /sys/kernel/tracing/instances/condor-hooks ]; do :; done\n"
        f"umount -l /sys/kernel/tracing; {then}; kill -CONT $(pgrep -x condor_master)"
    )
    wait_for(lambda: _service_pid(pool) not in ("", old), "the restart")
    _wait_until_up(pool)


@on("managed-hybrid")
@alone
def test_the_service_mounts_tracefs_where_nothing_else_has(pool):
    _restart_without_tracefs(pool)
    job = _started(pool)
    pool.sh(f"/bin/kill -9 {job.pids()['hog']}")
    assert job.finished()["ChirpKilledBy"].startswith("kill (pid ")


@on("managed-hybrid")
@alone
def test_without_tracefs_and_the_kernel_log_verdicts_say_so(pool):
    _restart_without_tracefs(pool, then="mount -t tmpfs nothing /sys/kernel; rm /dev/kmsg")
    wait_for(lambda: "kernel log" in pool.machine_ad().get("CondorHooksServiceProblem", ""), "it")
    killed, oom = _started(pool), pool.submit("exec hog 100")
    pool.sh(f"kill -9 {killed.pids()['hog']}")
    ad = killed.finished()
    expect.verdict(ad, "ExternalKill", ExitVerified=False)
    assert "cannot see the senders of signals" in ad["ChirpExitReason"]
    expect.held_for_memory(oom)


@on("managed-v1")
@alone
@thorough
def test_too_many_unkillables_close_the_node_until_they_die(pool):
    def start():
        return pool.sh("condor_status -constraint PartitionableSlot -af Start").strip()

    with frozen_disk(pool):
        job = pool.submit(f"{WRITES_TO_FROZEN_DISK} & {WRITES_TO_FROZEN_DISK} & await go")
        job.wait(lambda: pool.run("ps -o state= -C writer").stdout.count("D") == 2, "state D")
        job.touch("go")
        # In the starter's PID namespace the job stays Running meanwhile.
        ad = job.wait_for_ad(lambda ad: "ChirpExitRun" in ad, "the verdict")
        expect.verdict(ad, "StrayProcesses", UnkillableCount=2)
        wait_for(lambda: start() == "false", "the node to close")
    wait_for(lambda: start() == "true", "the node to open")
    assert pool.guest.read("/sys/fs/cgroup/memory/condor-hooks/unkillable/cgroup.procs") == ""
