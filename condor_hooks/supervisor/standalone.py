"""`condor-hooks run`: the supervisor without HTCondor."""

from __future__ import annotations

import errno
import posix as os

from condor_hooks.kernel import libc
from condor_hooks.supervisor import ending, jobcgroup, userns
from condor_hooks.supervisor.inheritance import Inheritance
from condor_hooks.supervisor.job import Job
from condor_hooks.supervisor.settings import Settings

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import NoReturn

    from condor_hooks.verdict.verdict import Verdict


def _give_cgroup(job: Job, limit_mb: int | None) -> None:
    try:
        slot, move_out = jobcgroup.find_delegated(under_starter=False)
        cgroup = jobcgroup.JobCgroup(slot, move_out)
        cgroup.slot_is_ours = False  # Its limit is whoever's started us.
        cgroup.build(limit_mb, kill_together=True)
    except (jobcgroup.NoCgroup, OSError) as error:
        job.no_cgroup_because = str(error)
    else:
        job.cgroup = cgroup


def _report(verdict: Verdict, job: Job, limit_mb: int | None, as_json: bool) -> str:
    from condor_hooks.condor.ads import harmless

    isolation = job.isolation("nested")
    if as_json:
        import json

        attributes = {**verdict.attributes(), "ChirpIsolation": isolation}
        for about_the_queue in ("ChirpExitAction", "ChirpHoldSubCode", "ChirpExitHistory"):
            del attributes[about_the_queue]
        return json.dumps(attributes) + "\n"
    lines = [f"{verdict.exit_class}: {verdict.reason}", *verdict.evidence.unkillable]
    if job.cgroup:
        lines.append(f"peak memory {verdict.attributes()['ChirpMemoryPeakMB']} MB; {isolation}")
    else:
        unapplied = f" and the limit of {limit_mb} MB was not applied" if limit_mb else ""
        lines.append(f"memory was not watched{unapplied}; {isolation}")
    return "".join(f"condor-hooks: {harmless(line)}\n" for line in lines)


def run(command: list[str], limit_mb: int | None, as_json: bool) -> NoReturn:
    inherited = Inheritance(under_starter=False)
    libc.retitle("condor-hooks", "condor-hooks run")
    job = Job(command, inherited, search_path=True)
    _give_cgroup(job, limit_mb)
    job.start(userns.harm_to_job(ticket_cache=inherited.variable("KRB5CCNAME")))
    inherited.let_go_of_files(keep=(2,))

    from condor_hooks.supervisor.supervision import Supervision, Surroundings
    from condor_hooks.verdict import rules
    from condor_hooks.verdict.history import History
    from condor_hooks.verdict.verdict import Verdict

    evidence = Supervision(job, Settings(), Surroundings()).run()
    verdict = Verdict(evidence, rules.Wishes(act=False), History("", "", 0))
    try:
        os.write(2, _report(verdict, job, limit_mb, as_json).encode())
    except OSError:
        pass  # Nobody is listening.
    if job.cgroup:
        job.cgroup.release()
    if evidence.start_errno:
        os._exit(127 if evidence.start_errno == errno.ENOENT else 126)  # as a shell does
    for_memory = verdict.exit_class in (rules.OUT_OF_MEMORY, rules.NODE_OUT_OF_MEMORY)
    ending.act_out(ending.KILLED_EXIT_STATUS if for_memory or job.status is None else job.status)
