"""The order of steps in docs/install.md loses no running job."""

from tests.guest.machine import wait_for
from tests.pool import expect
from tests.pool.sites import alone, on

OLD, NEW = "/opt/condor-hooks", "/opt/condor-hooks-next"
ASK_VERSION = (
    "from condor_hooks.supervisor import nodelink; print(nodelink.ask('health').text('Version'))"
)


def _switch_to(pool, prefix, version):
    pool.sh(
        f"{prefix}/bin/python -m condor_hooks configure execute {pool.site.execute} && "
        "condor_reconfig && condor_off -daemon CONDOR_HOOKS_NODE && "
        "condor_on -daemon CONDOR_HOOKS_NODE"
    )
    ask = f'{prefix}/bin/python -c "{ASK_VERSION}"'
    wait_for(lambda: pool.run(ask).stdout.startswith(version), f"the service of version {version}")
    pool.wait_for_machine("CondorHooksServiceUp", True)


@on("managed-v1")
@alone
def test_upgrade_and_roll_back_under_running_jobs(pool):
    version = pool.sh("condor-hooks --version").split()[-1]
    pool.sh(
        f"cp -al {OLD} {NEW}; "
        f"sed -i 's/^__version__ = .*/__version__ = \"99.0\"/' {NEW}/lib/*/site-packages/condor_hooks/__init__.py"
    )
    from_old = pool.submit("echo >$CASE/ready; await go; hog 100")
    from_old.wait_for_file("ready")
    _switch_to(pool, NEW, "99.0")
    from_new = pool.submit("echo >$CASE/ready; await go; exit 3")
    from_new.wait_for_file("ready")
    _switch_to(pool, OLD, version)
    pool.sh(f"rm -r {NEW}")
    from_old.touch("go"), from_new.touch("go")
    expect.held_for_memory(from_old, OomVictim="hog")
    ad = from_new.finished()
    expect.verdict(ad, "Exited")
    expect.exit_code(ad, 3)
    assert (from_old.runs, from_new.runs) == (1, 1)
