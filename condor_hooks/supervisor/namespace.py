"""The job's own PID namespace: the throwaway process that makes it, and its init.

    supervisor ── middle     unshares, forks the init, and exits
                    └─ init  waits for `go`, mounts /proc, forks the job, reaps

The middle process keeps the supervisor out of the user namespace, where a failure halfway could
not be undone. Any failure is reported as NO_NAMESPACE before the job has run.
"""

from __future__ import annotations

import posix as os

from condor_hooks.kernel import files, libc
from condor_hooks.kernel.signals import signal
from condor_hooks.supervisor import covers, fuse, reaping, sshconfig

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

LAST_PID = "/proc/sys/kernel/ns_last_pid"
_FIRST_FREE_PID = 300  # as the kernel has it


def fork(body: Callable[[], object]) -> int:
    """Run `body` in a child that can never return into its parent's code."""
    pid = os.fork()
    if pid == 0:
        try:
            body()
        finally:
            os._exit(0)
    return pid


def _unshare() -> None:
    uid, gid = os.geteuid(), os.getegid()
    if uid == 0:
        # A user namespace would take root's powers over the host from the job.
        libc.unshare(libc.CLONE_NEWPID | libc.CLONE_NEWNS)
        libc.mount("", "/", "", libc.MS_REC | libc.MS_SLAVE)
        return
    libc.unshare(libc.CLONE_NEWUSER | libc.CLONE_NEWPID | libc.CLONE_NEWNS)
    files.write("/proc/self/uid_map", f"{uid} {uid} 1")
    files.write("/proc/self/setgroups", "deny")
    files.write("/proc/self/gid_map", f"{gid} {gid} 1")
    covers.lay({**sshconfig.copies(), **fuse.stand_ins()})


def random_pid() -> int:
    """Jobs that share a folder name files after their PIDs, so no two should count from one."""
    limit = files.read_or_empty("/proc/sys/kernel/pid_max").strip()
    choices = int(limit) - _FIRST_FREE_PID if limit.isdecimal() else 1
    return _FIRST_FREE_PID + int.from_bytes(os.urandom(4), "big") % choices


class Namespace:
    def __init__(
        self,
        reports: int,
        job: Callable[[], object],
        join: Callable[[], object],
        settle: Callable[[], None],
    ) -> None:
        """`job` becomes the job, and `join` enters its cgroup; `settle` runs in the init once
        it has forked the job."""
        self._reports = reports
        self._job = job
        self._join = join
        self._settle = settle
        self._supervisor = os.getpid()
        self._go_reader, self._go_writer = os.pipe()

    def start(self, supervisor_end: int) -> None:
        try:
            os.waitpid(fork(lambda: self._middle(supervisor_end)), 0)
            os.write(self._go_writer, b"!")
        finally:
            os.close(self._go_reader)
            os.close(self._go_writer)

    def _middle(self, supervisor_end: int) -> None:
        os.close(supervisor_end)
        os.close(self._go_writer)
        try:
            _unshare()
            reaping.report(self._reports, reaping.INIT, fork(self._init))
        except OSError as error:
            reaping.report(self._reports, reaping.NO_NAMESPACE, text=files.explain(error))

    def _init(self) -> None:
        # Only now is the supervisor our parent, whose death must end the job. Had it died
        # already, the job's first report would fail and the job not start.
        if not os.read(self._go_reader, 1):
            return
        try:
            libc.prctl(libc.PR_SET_PDEATHSIG, signal.SIGKILL)
            libc.prctl(libc.PR_SET_NAME, b"condor-init")
            libc.mount("proc", "/proc", "proc", libc.MS_NOSUID | libc.MS_NODEV | libc.MS_NOEXEC)
            # The job gets the PID that it would have had without us: unique on the node, and
            # the one that HTCondor knows it by.
            files.try_write(LAST_PID, self._supervisor - 1)
            main = fork(self._scattered_job)
        except OSError as error:
            reaping.report(self._reports, reaping.NO_NAMESPACE, text=files.explain(error))
            return
        self._settle()
        self._reap_to_the_last(main)

    def _reap_to_the_last(self, main: int) -> None:
        # PID 1 cannot die by its own signal, and cannot finish exiting while a member is in
        # state D. So the status goes outward at once, and the supervisor acts it out.
        while reaping.has_children():
            received = signal.sigwaitinfo((signal.SIGCHLD, fuse.REQUEST))
            if received.si_signo == fuse.REQUEST:
                self._run_fusermount_for(received.si_pid)
            while (records := reaping.reap_one(main)) is not None:
                for record in records:
                    reaping.report(self._reports, *record)

    def _run_fusermount_for(self, asker: int) -> None:
        def serve() -> None:
            self._join()
            fuse.serve(asker)

        try:
            fork(serve)
        except OSError:
            pass  # The asker gives up, and says so. Our own end would be the job's.

    def _scattered_job(self) -> None:
        files.try_write(LAST_PID, random_pid())
        self._job()
