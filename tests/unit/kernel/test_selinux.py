"""Denials as Linux 6.1 logs them."""

from condor_hooks.kernel import selinux

MASTER, STARTD = "system_u:system_r:condor_master_t:s0", "system_u:system_r:condor_startd_t:s0"


def _line(permissions, comm, is_permissive=False):
    return (
        f"type=AVC msg=audit(1798558146.262:202): avc:  denied  {{ {permissions} }} for  pid=479 "
        f"comm={comm} scontext={MASTER} tcontext={STARTD} tclass=process "
        f"permissive={int(is_permissive)}\n"
    )


def test_each_enforced_permission_is_a_denial():
    log = _line("ptrace signal", '"condor-exitgate"') + _line("getattr", '"x"', is_permissive=True)
    log += _line("sigkill", "6120622063")
    assert list(selinux.denials(log)) == [
        ("condor-exitgate", MASTER, STARTD, "process", "ptrace"),
        ("condor-exitgate", MASTER, STARTD, "process", "signal"),
        ("6120622063", MASTER, STARTD, "process", "sigkill"),
    ]


def test_a_denial_whose_class_the_policy_lacks_no_longer_holds():
    assert not selinux.Denial("x", MASTER, STARTD, "no_such_class", "read").still_holds()
