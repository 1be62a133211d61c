"""Naming the sender of a signal. Job ads are public, so: program names, never arguments."""

from __future__ import annotations

from condor_hooks.kernel import procfs
from condor_hooks.service.jobs import NodeJob
from condor_hooks.service.lineage import Kin
from condor_hooks.verdict import evidence as facts

_HTCONDOR = ("condor_starter", "condor_procd", "condor_startd", "condor_master")
_OOM_DAEMONS = ("systemd-oomd", "earlyoom", "oomd", "nohang")
_SHOWN_PARENTS = 4


def remember(sender: Kin) -> None:
    """Call it when the signal is seen: by the time the job asks, all of these may be gone."""
    sender.refresh()
    for ancestor in sender.ancestors():
        ancestor.refresh()


def origin(sender: Kin | None, job: NodeJob) -> str:
    if sender is None:
        return facts.FROM_KERNEL
    if sender.job is job:
        return facts.FROM_JOB
    # Any process can take any name, so the job's own user is believed to be neither of these.
    if sender.name in _HTCONDOR and sender.uid == 0:
        return facts.FROM_HTCONDOR
    if sender.name in _OOM_DAEMONS and sender.uid != job.uid:
        return facts.FROM_OOM_DAEMON
    return facts.FROM_OUTSIDE


def describe(sender: Kin | None, job: NodeJob) -> str:
    """As in "nightly-tidy (pid 812, root, in cron.service, under sh, cron)"."""
    if sender is None:
        return "the kernel"
    details = [f"pid {sender.pid}"]
    if sender.uid is not None:
        details.append(procfs.user_name(sender.uid))
    if sender.job is not job:
        # What the init started is in a unit of its own; the init's says nothing about it.
        chain = [kin for kin in sender.ancestors() if kin.pid != 1]
        if unit := next((kin.unit for kin in (sender, *chain) if kin.unit), ""):
            details += [f"in {unit}"] if unit != "init.scope" else []
        if parents := list(dict.fromkeys(kin.name for kin in chain))[:_SHOWN_PARENTS]:
            details.append(f"under {', '.join(parents)}")
    return f"{sender.name or 'a process'} ({', '.join(details)})"
