"""What clients may ask. The kernel says who asks; a request can name no job but the asker's own."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import dataclass

from condor_hooks import __version__
from condor_hooks.condor.ads import Ad, Value
from condor_hooks.kernel import procfs
from condor_hooks.kernel.procfs import is_alive
from condor_hooks.service import startd
from condor_hooks.service.jobs import NodeJob
from condor_hooks.service.node import Node
from condor_hooks.verdict import rules

Reply = dict[str, Value]
_LOG_LAG_S = 1.0


class Refused(Exception):
    pass


@dataclass(frozen=True)
class Request:
    ad: Ad
    process: procfs.Process
    uid: int
    received_at: float


class Requests:
    """A handler returns None when it cannot answer yet, and is then called again."""

    def __init__(self, node: Node) -> None:
        self._node = node
        self._handlers: dict[str, Callable[[Request], Reply | None]] = {
            "health": self._health,
            "register": self._register,
            "started": self._started,
            "ending": self._ending,
            "act": self._act,
            "concluded": self._concluded,
            "chirp": self._chirp,
            "release": self._release,
        }

    def answer(self, request: Request) -> Reply | None:
        handler = self._handlers.get(request.ad.text("Request"))
        if handler is None:
            raise Refused("no such request")
        return handler(request)

    @staticmethod
    def _starter_of(process: procfs.Process, generations: int = 1) -> procfs.Process:
        for _ in range(generations):
            parent = procfs.process(process.parent)
            if parent is None:
                break
            if startd.is_daemon(parent.pid, "condor_starter"):
                return parent
            process = parent
        raise Refused("you were not started by a starter")

    def _job_of(self, request: Request, or_hook: bool = False) -> NodeJob | None:
        """The asker's job. The exit hook of version 0.1 is a grandchild of the starter."""
        starter = self._starter_of(request.process, generations=2 if or_hook else 1)
        job = self._node.jobs.of_starter(starter.identity)
        if job and job.uid == request.uid:
            over = or_hook and not is_alive(job.supervisor)
            if over or job.supervisor == request.process.identity:
                return job
        return None

    def _own_job(self, request: Request, or_hook: bool = False) -> NodeJob:
        job = self._job_of(request, or_hook)
        if job is None:
            raise Refused("it does not know this job")
        return job

    def _health(self, _request: Request) -> Reply:
        node = self._node
        return {
            "Version": __version__,
            "Unfit": node.unfit_because() or None,
            "Blind": "; ".join(node.witness.blind) or None,
            "UnkillableCount": node.unkillables.attributes["CondorHooksUnkillableCount"],
        }

    def _register(self, request: Request) -> Reply | None:
        node, child = self._node, request.process
        starter = self._starter_of(child)
        if not startd.is_daemon(starter.parent, "condor_startd"):
            return {}  # the local universe, which has no slot
        current = node.jobs.of_starter(starter.identity)
        running = current is not None and is_alive(current.supervisor)
        supervised = request.ad.flag("Supervised") and not running
        reply: Reply = {}
        if node.managed:
            allowance = node.allowance(starter.identity)
            if allowance is None:
                return None
            slot = node.place(child, starter.identity, allowance, supervised)
            path = slot.path
            reply = {"Cgroup": path, "Version": slot.version, "LimitMB": allowance.limit_mb}
        else:
            path = node.delegated_slot(child, starter.identity, request.uid)
        if supervised:
            name, observe = startd.slot_name(starter.pid), request.ad.flag("ObserveOnly")
            node.enrol(NodeJob(child.identity, starter.identity, request.uid, name, path, observe))
        return reply

    def _started(self, request: Request) -> Reply:
        job = self._own_job(request)
        if not job.main:
            self._node.witness.catch_up()
            main = self._member(job, request.ad.integer("Main"))
            job.main = main or self._node.witness.killed_child(job)
            job.init = self._member(job, request.ad.integer("Init"))
            job.tag = request.ad.integer("Tag")
            job.was_unwatched |= request.ad.flag("Late")
            self._node.note_start(job)
        return {"EarlierRun": self._node.lost.watch(job, request.ad) or None}

    def _member(self, job: NodeJob, pid: int | None) -> int:
        """The job's process that the supervisor knows by this PID; 0 if there is none."""
        if not pid:
            return 0
        if procfs.is_in_pid_namespace(job.supervisor[0]):
            # It is in the starter's PID namespace, and can name only what we find there.
            for child in procfs.children(job.supervisor[0]):
                if procfs.status(child.pid).get("NSpid", "").split()[-1:] == [str(pid)]:
                    return child.pid
            return 0
        return pid if self._node.witness.has_seen_in(job, pid) else 0

    def _ending(self, request: Request) -> Reply | None:
        job, witness = self._own_job(request, or_hook=True), self._node.witness
        witness.catch_up()
        log_lags = (
            request.ad.integer("OomKills") and not job.oom_victims and witness.reads_kernel_log
        )
        if log_lags and time.monotonic() - request.received_at < _LOG_LAG_S:
            return None
        return witness.testimony(job, request.ad.integer("Signal"))

    def _act(self, request: Request) -> Reply:
        job, ad = self._own_job(request), request.ad
        if ad.text("Action") not in (rules.HOLD, rules.REQUEUE) or not job.slot_name:
            raise Refused("that cannot be asked of the startd")
        job.wish = {
            "CondorHooksVerdictRun": ad.integer("Run"),
            "CondorHooksVerdictAction": ad.text("Action"),
            "CondorHooksVerdictReason": ad.text("Reason"),
            "CondorHooksVerdictSubCode": ad.integer("SubCode"),
        }
        self._node.jobs.save(job)
        return {}

    def _concluded(self, request: Request) -> Reply:
        self._node.lost.note_verdict(self._own_job(request))
        return {}

    def _chirp(self, request: Request) -> Reply | None:
        starter = self._starter_of(request.process)
        return {} if self._node.chirp_relay.has_sent(starter.identity, request.ad) else None

    def _release(self, request: Request) -> Reply:
        job = self._job_of(request, or_hook=True)
        if job and not is_alive(job.supervisor):
            self._node.finish(job)
        return {}
