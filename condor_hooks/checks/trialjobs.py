"""`check --jobs`: sending real jobs to this node through the pool, as an ordinary user."""

from __future__ import annotations

import json
import os
import pwd
import secrets
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from condor_hooks.checks import trialendings, trialprogram
from condor_hooks.checks.finding import Finding, unknown
from condor_hooks.checks.node import ExaminedNode, Launcher
from condor_hooks.checks.trialendings import (
    CARRIED,
    COMPLETED,
    EXIT,
    TRIALS,
    Circumstances,
    JobAd,
    Trial,
)
from condor_hooks.condor.ads import unparse
from condor_hooks.condor.tools import DEADLINE_S
from condor_hooks.errors import UserError
from condor_hooks.kernel import procfs
from condor_hooks.protocol import carrier
from condor_hooks.protocol.settings import Settings

TIMEOUT_S = 100  # with the other checks and the clean-up, two minutes
_POLL_S = 2
_LEAVING_S = 15
_ENDING_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)
# The jobs stay in the queue for us to read, and leave by themselves if we are killed.
# `why` and `report` pass over a job that has CondorHooksTrial.
_DESCRIPTION = f"""
executable = trial
batch_name = condor-hooks check
request_cpus = 1
request_memory = 64
request_disk = 1024
should_transfer_files = YES
leave_in_queue = JobStatus == {COMPLETED} && time() - QDate < {trialprogram.LONGEST_LIFE_S}
periodic_remove = time() - QDate >= {trialprogram.LONGEST_LIFE_S}
notification = never
+CondorHooksTrial = "$(kind)"
+OomPolicy = "hold"
+RequeueOnExternalKill = false
+RetryMemory = false
+CondorHooksStarterHolds = false
"""


@dataclass(frozen=True)
class Options:
    user: str | None
    schedd: str | None
    timeout_s: int | None
    say: Callable[[str], None]


def _account_named(name: str | None) -> pwd.struct_passwd:
    is_root = os.geteuid() == 0
    name = name or (os.environ.get("SUDO_USER") if is_root else None)
    try:
        account = pwd.getpwnam(name) if name else pwd.getpwuid(os.geteuid())
    except KeyError:
        raise UserError(f"there is no user {name or os.geteuid()}") from None
    if account.pw_uid == 0:
        raise UserError("HTCondor runs no job of root's: name an ordinary user with --user")
    if not is_root and account.pw_uid != os.geteuid():
        raise UserError(f"only root can submit as {name}")
    return account


def _remote_schedd(node: ExaminedNode, asked: str | None) -> str:
    """Empty for this node's own."""
    if asked or node.submits:
        return asked or ""
    names = node.site.output("condor_status", "-schedd", "-af", "Name").split()
    if len(names) != 1:
        known = ", ".join(names[:8]) or "none"
        raise UserError(f"this node has no schedd: name one with --schedd (the pool has {known})")
    return names[0]


@contextmanager
def _ending_signals_interrupt() -> Iterator[None]:
    """So that the jobs are removed whichever of them ends us, and a second cannot prevent that."""

    def interrupt(_number: int, _frame: object) -> None:
        for number in _ENDING_SIGNALS:
            signal.signal(number, signal.SIG_IGN)
        raise KeyboardInterrupt

    earlier = {number: signal.signal(number, interrupt) for number in _ENDING_SIGNALS}
    try:
        yield
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)


class _Batch:
    """Trial jobs, and HTCondor's tools run as the jobs' owner in the jobs' folder."""

    def __init__(self, node: ExaminedNode, options: Options, schedd: str, folder: str) -> None:
        self._bin = node.site.condor_bin
        self._account = _account_named(options.user)
        self._say = options.say
        self._schedd = schedd
        self._folder = Path(folder)
        self.name = f"trial-{secrets.token_hex(4)}"  # short enough to name a process
        self._ours = ("-constraint", f'CondorHooksCheck == "{self.name}"')
        self.ads: dict[Trial, JobAd] = {}
        self.could_kill = True

    def _run(self, tool: str, *arguments: str) -> str:
        account, is_root = self._account, os.geteuid() == 0
        option = "-remote" if tool == "condor_submit" else "-name"
        environment = dict(os.environ)
        if is_root:  # Root's own environment can hold root's credentials.
            environment = {n: v for n, v in os.environ.items() if n in ("CONDOR_CONFIG", "PATH")}
        done = subprocess.run(
            [f"{self._bin}/{tool}", *([option, self._schedd] if self._schedd else []), *arguments],
            user=account.pw_uid if is_root else None,
            group=account.pw_gid if is_root else None,
            extra_groups=os.getgrouplist(account.pw_name, account.pw_gid) if is_root else None,
            env={**environment, "HOME": account.pw_dir},
            cwd=self._folder,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            timeout=DEADLINE_S,
            check=False,
        )
        if done.returncode:
            raise UserError(f"{tool} failed for user {account.pw_name}: {done.stderr[-500:]}")
        return done.stdout

    def submit(self, trials: Sequence[Trial], program: str, lines: str, where: str) -> None:
        """`lines` are added to the submit description."""
        self.ads = {trial: {} for trial in trials}
        kinds = " ".join(trial.kind for trial in trials)
        last = f'+CondorHooksCheck = "{self.name}"\nqueue kind in ({kinds})\n'
        for name, text in ("trial", program), ("submit", _DESCRIPTION + lines + last):
            (self._folder / name).write_text(text)
            (self._folder / name).chmod(0o755)
        # Last, since root writes nothing into another user's folder.
        os.chown(self._folder, self._account.pw_uid, -1)
        what = "a carried job" if CARRIED in trials else f"{len(trials)} jobs"
        self._say(f"Sending {what} of user {self._account.pw_name} to {where}.")
        self._run("condor_submit", "submit")

    def _look(self) -> None:
        listed = json.loads(self._run("condor_q", *self._ours, "-json").strip() or "[]")
        by_kind = {ad["CondorHooksTrial"]: ad for ad in listed}
        for trial, before in self.ads.items():
            if before and trialendings.has_ended(before):
                continue  # The site's policy may since have released it.
            gone = {"JobStatus": trialendings.REMOVED, "RemoveReason": "it has left the queue"}
            self.ads[trial] = ad = by_kind.get(trial.kind, gone)
            if not before or trialendings.state(before) != trialendings.state(ad):
                self._say(f"{trial.title} {trialendings.state(ad)}.")

    def _kill_its_job(self) -> None:
        for process in procfs.all_processes():
            try:
                if process.name == self.name:
                    os.kill(process.pid, signal.SIGKILL)
            except PermissionError:
                self.could_kill = False
            except ProcessLookupError:
                pass

    def follow(self, timeout_s: int) -> None:
        deadline = time.monotonic() + timeout_s
        while True:
            self._look()
            are_settled = all(trialendings.is_settled(*one) for one in self.ads.items())
            if are_settled or time.monotonic() > deadline:
                return
            self._kill_its_job()
            time.sleep(_POLL_S)

    def has_result(self) -> bool:
        ad = self.ads[EXIT]
        if self._schedd and ad["JobStatus"] == COMPLETED:
            self._run("condor_transfer_data", f"{ad['ClusterId']}.{ad['ProcId']}")
        with suppress(FileNotFoundError):
            return (self._folder / trialprogram.RESULT_FILE).lstat().st_size == len(self.name)
        return False

    def remove(self) -> None:
        # It fails if there are none. Any that it misses leave the queue by their own policy.
        with suppress(UserError, subprocess.TimeoutExpired):
            self._run("condor_rm", *self._ours)
            # A shadow that is still receiving a job's files would make the folder again.
            deadline = time.monotonic() + _LEAVING_S
            while (
                self._run("condor_q", *self._ours, "-af", "ProcId") and time.monotonic() < deadline
            ):
                time.sleep(_POLL_S)


@contextmanager
def _batch(node: ExaminedNode, options: Options, schedd: str = "") -> Iterator[_Batch]:
    with _ending_signals_interrupt(), tempfile.TemporaryDirectory(prefix="condor-hooks-") as folder:
        batch = _Batch(node, options, schedd, folder)
        try:
            yield batch
        finally:
            batch.remove()


def _try_node(node: ExaminedNode, launcher: Launcher, options: Options) -> list[Finding]:
    machine, supervise = node.startd["FULL_HOSTNAME"].value, node.startd["CONDOR_HOOKS_SUPERVISE"]
    hooks = node.starter.matching(r"\w+_HOOK_JOB_EXIT")
    program = f"#!{launcher.python} -IS\n{Path(trialprogram.__file__).read_text()}"
    # Without the service a hold waits for the starter's update, and its absence for longer.
    policy_wait_s = node.startd["CONDOR_HOOKS_POLICY_WAIT"].number or Settings().policy_wait_s
    with _batch(node, options, _remote_schedd(node, options.schedd)) as batch:
        lines = f"arguments = $(kind) {batch.name} {launcher.import_path[0]}\n"
        lines += f"requirements = Machine == {unparse(machine)}\n"
        batch.submit(TRIALS, program, lines, machine)
        batch.follow(options.timeout_s or TIMEOUT_S + (0 if node.has_service else policy_wait_s))
        seen = Circumstances(
            configure=node.configure_execute(),
            has_service=node.has_service,
            observes_only=node.observes_only,
            exit_hook="; ".join(f"{hook.name} ({hook.where})" for hook in hooks),
            supervise="" if supervise.is_true else supervise.value,
            has_result=batch.has_result(),
            could_kill=batch.could_kill,
        )
    return [trialendings.judge(trial, ad, seen) for trial, ad in batch.ads.items()]


def trial_jobs(node: ExaminedNode, options: Options) -> Iterator[Finding]:
    """Those for an execute node, and one more if the schedd carries jobs."""
    if node.launcher:
        yield from _try_node(node, node.launcher, options)
    elif not node.carries:
        cause = "No job was sent, since this is no execute node with a wrapper of ours."
        yield unknown(cause, "Run this on an execute node, after `configure execute`.")
    if node.carries:
        program = f"#!/bin/sh\nexit {trialendings.CARRIED_EXIT_CODE}\n"
        with _batch(node, options) as batch:
            batch.submit([CARRIED], program, f"+{carrier.CARRY} = true\n", "the pool")
            batch.follow(options.timeout_s or TIMEOUT_S)
        yield trialendings.judge_carried(batch.ads[CARRIED])
