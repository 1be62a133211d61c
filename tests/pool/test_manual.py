"""The commands and lines of the README and the manual that no other test runs as printed."""

import json

from tests.pool import expect
from tests.pool.manual import printed
from tests.pool.sites import DEFAULTS, on, thorough

SUBMITTERS = "docs/submitters.md"


def _row(pool, command, job):
    (row,) = (row for row in pool.sh(command, job.user).splitlines() if job.id in row.split()[:1])
    return row.split()


@on(DEFAULTS)
@thorough
def test_the_queries_and_the_formats_show_the_verdict(pool):
    oom, exits = pool.submit("hog 100", user="carol"), pool.submit("exit 137")
    expect.held_for_memory(oom), exits.finished()
    held = _row(pool, printed("README.md", "condor_q -hold"), oom)
    assert held[1:4] == ["21", "102", "OutOfMemory"]
    assert _row(pool, printed("README.md", "condor_history"), exits)[1] == "Exited"

    by_option = _row(pool, printed(SUBMITTERS, "condor_q -pr"), oom)
    assert by_option[5:9] == ["H", "OutOfMemory", "64/64", "job.sh"]
    config = f"/home/{oom.user}/.condor/user_config"
    pool.guest.write(config, printed(SUBMITTERS, "include") + "\n", oom.user)
    assert _row(pool, "condor_q", oom) == by_option
    pool.sh(f"rm {config}; condor_rm {oom.id}", oom.user)

    def report(start):
        return pool.sh(f"cd {exits.folder}; {printed('docs/report.md', start)}", exits.user)

    assert "ended" in report("condor-hooks report --since")
    report("condor-hooks report -global")
    assert "<svg" in exits.file("report.html")
    archive = f"mkdir archive; condor_history {exits.id} -long | gzip >archive/history.1.gz"
    pool.sh(f"cd {exits.folder}; {archive}", exits.user)
    assert json.loads(report("condor-hooks report archive"))["users"]["alice"]["Exited"] == 1


@on(DEFAULTS)
def test_a_jobs_own_policy_can_hold_it_for_a_crash(pool):
    line = printed(SUBMITTERS, "on_exit_hold")
    crashes = pool.submit("ulimit -c 0; kill -SEGV $$", extra=line)
    expect.exit_code(pool.submit("exit 139", extra=line).finished(), 139)
    assert crashes.held()["HoldReasonCode"] == 3
    crashes.command("condor_rm")


@on("systemd-nfs")
def test_run_watches_memory_in_a_scope_of_the_users_systemd(pool):
    folder = pool.new_folder()
    script = "#!/bin/sh\ncat /sys/fs/cgroup$(cut -d: -f3 /proc/self/cgroup)/memory.max\n"
    pool.guest.write(f"{folder}/analysis.sh", script, "alice", 0o755)
    uid = pool.sh("id -u alice").strip()
    # The guest has no logins, so this does what PAM would do for one.
    runtime, unit = f"XDG_RUNTIME_DIR=/run/user/{uid}", f"user@{uid}.service"
    settings = f"[Service]\nPAMName=\nEnvironment={runtime}\n"
    pool.guest.write(f"/run/systemd/system/{unit}.d/guest.conf", settings)
    login = f"/sys/fs/cgroup/user.slice/user-{uid}.slice/{unit}/login"
    pool.sh(f"systemctl daemon-reload; systemctl start {unit} && mkdir {login}")
    done = pool.run(
        f"echo 0 >{login}/cgroup.procs; cd {folder}; {runtime} setpriv --reuid alice --regid alice "
        f"--clear-groups {printed(SUBMITTERS, 'systemd-run')}"
    )
    assert (done.returncode, done.stdout) == (0, f"{2 << 30}\n"), done.stderr
