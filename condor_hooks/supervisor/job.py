"""Starting the job, and knowing its processes from then on."""

from __future__ import annotations

import posix as os
import select

from condor_hooks.kernel import files, libc, procfs
from condor_hooks.kernel.signals import signal
from condor_hooks.supervisor import reaping
from condor_hooks.supervisor.inheritance import Inheritance
from condor_hooks.supervisor.jobcgroup import JobCgroup
from condor_hooks.supervisor.namespace import Namespace, fork

OWN, STARTER, NONE = "own", "starter", "none"
_NO_EXEC_EXIT_CODE = 127
_EXEC_WAIT_MS = 100  # An exec can hang, and signals must still be forwarded.
_MOST_AT_ONCE = 64  # A job can make orphans faster than we reap them, and we have more to do.
_PIPE_BYTES = 16 * os.sysconf("SC_PAGESIZE")  # pipe(7)


class NotIsolated(Exception):
    """The job was not started, since it would have had less isolation than it must."""


class Job:
    def __init__(self, command: list[str], inherited: Inheritance, search_path: bool) -> None:
        self.command = command
        self._inherited = inherited
        self._search_path = search_path
        self.cgroup: JobCgroup | None = None
        self.no_cgroup_because = ""
        self.namespace = NONE
        self.no_namespace_because = ""
        self.pid = 0  # of the main process, as we see it
        self.inner_pid = 0  # as it sees itself
        self.init_pid = 0
        self.reports = -1
        self.status: int | None = None
        self.exec_errno = 0
        self.killed = 0  # how many we reaped that had died of SIGKILL
        self.largest_killed = (0, "")
        self._until_exec = (-1, -1)  # a pipe that the job's exec closes
        self._callers: set[tuple[int, int]] = set()  # children from before our exec

    def start(self, no_namespace_because: str, require_namespace: bool = False) -> None:
        """Returns after the job's exec, which on a shared core our next imports would delay."""
        self._until_exec = os.pipe()
        try:
            try:
                self._start(no_namespace_because, require_namespace)
            finally:
                os.close(self._until_exec[1])
            hang_up = select.poll()
            hang_up.register(self._until_exec[0])
            hang_up.poll(_EXEC_WAIT_MS)
        finally:
            os.close(self._until_exec[0])

    def _start(self, no_namespace_because: str, require_namespace: bool) -> None:
        libc.prctl(libc.PR_SET_CHILD_SUBREAPER, 1)
        if reaping.has_children():
            self._callers = {one.identity for one in procfs.descendants(os.getpid())}
        if os.getpid() == 1:
            self.namespace = STARTER
        else:
            self.no_namespace_because = no_namespace_because or self._start_in_namespace()
        if self.pid:
            return
        if require_namespace and self.namespace == NONE and not no_namespace_because:
            raise NotIsolated(f"no PID namespace: {self.no_namespace_because}")
        self.reports, writer = os.pipe()
        try:
            self.pid = self.inner_pid = fork(lambda: self._become_job(writer, os.getpid()))
        finally:
            os.close(writer)
        self._await_start()

    def _start_in_namespace(self) -> str:
        """Returns why that failed, or ""."""
        self.reports, writer = os.pipe()
        # The only /proc in which the job can still read the PID that we know it by.
        outer_proc = os.open("/proc", os.O_PATH)

        def become_job() -> None:
            self._become_job(writer, int(os.readlink("self", dir_fd=outer_proc)))

        def settle() -> None:
            os.close(self._until_exec[1])
            self._inherited.let_go_of_files()

        try:
            Namespace(writer, become_job, self._join_cgroup, settle).start(self.reports)
        finally:
            os.close(writer)
            os.close(outer_proc)
        self._await_start()
        if not self.pid:
            os.close(self.reports)
            if self.init_pid:
                os.waitpid(self.init_pid, 0)
            self.reports, self.init_pid, self.status = -1, 0, None
            return self.no_namespace_because or "the init was killed"
        self.namespace = OWN
        return ""

    def _join_cgroup(self) -> str:
        """Returns why that failed, or ""."""
        try:
            if self.cgroup:
                self.cgroup.main.adopt(0)
        except OSError as error:
            return files.explain(error)
        return ""

    def _become_job(self, reports: int, outer_pid: int) -> None:
        if failure := self._join_cgroup():
            # The job stays beside us, under the slot's limit and HTCondor's own check.
            reaping.report(reports, reaping.NO_CGROUP, text=failure)
        reaping.report(reports, reaping.STARTED, outer_pid, str(os.getpid()))
        try:
            self._inherited.become(self.command, self._search_path)
        except OSError as error:
            reaping.report(reports, reaping.NO_EXEC, error.errno or 0)
        except ValueError:  # Python refuses an empty name before the kernel can
            import errno

            reaping.report(reports, reaping.NO_EXEC, errno.ENOENT)
        os._exit(_NO_EXEC_EXIT_CODE)

    def _await_start(self) -> None:
        while data := os.read(self.reports, reaping.RECORD_BYTES):
            (record,) = reaping.decode(data)
            self._note(*record)
            if record[0] == reaping.STARTED:
                break
        os.set_blocking(self.reports, False)

    def _note(self, kind: str, number: int, text: str) -> None:
        if kind == reaping.STARTED:
            self.pid, self.inner_pid = number, int(text)
        elif kind == reaping.INIT:
            self.init_pid = number
        elif kind == reaping.NO_NAMESPACE:
            self.no_namespace_because = text
        elif kind == reaping.NO_CGROUP and self.cgroup:
            self.cgroup.release()
            self.cgroup, self.no_cgroup_because = None, text
        elif kind == reaping.NO_EXEC:
            self.exec_errno = number
        elif kind == reaping.ENDED:
            self.status = number
        elif kind == reaping.KILLED:
            self.killed += 1
            self.largest_killed = max(self.largest_killed, (number, text))

    def collect(self) -> None:
        """Reap our children and take in the reports that are waiting."""
        reaped: list[reaping.Record] = []
        child = self.init_pid if self.namespace == OWN else self.pid
        for _ in range(_MOST_AT_ONCE):
            if (records := reaping.reap_one(child)) is None:
                break
            reaped += records
        else:
            os.kill(os.getpid(), signal.SIGCHLD)  # for the rest
        self._read_reports()
        for kind, number, text in reaped:
            if self.namespace != OWN:
                self._note(kind, number, text)
            elif kind == reaping.ENDED and self.status is None:
                # The init's death takes the job with it, by SIGKILL.
                self.status = number

    def _read_reports(self) -> None:
        for _ in range(2):  # all that the pipe holds, and its end
            if self.reports < 0:
                return
            try:
                data = os.read(self.reports, _PIPE_BYTES)
            except BlockingIOError:
                return
            if not data:
                os.close(self.reports)
                self.reports = -1
            for record in reaping.decode(data):
                self._note(*record)

    def processes(self) -> list[procfs.Process]:
        """The job's living processes, parents first."""
        return self._without_others(procfs.descendants(os.getpid()))

    def glimpse(self) -> list[procfs.Process]:
        """With the zombies, and incomplete while there are many of those."""
        return self._without_others(procfs.descendants_and_zombies(os.getpid(), _MOST_AT_ONCE))

    def _without_others(self, tree: list[procfs.Process]) -> list[procfs.Process]:
        others: set[int] = set()
        for one in tree:
            if one.identity in self._callers or one.parent in others:
                others.add(one.pid)
        return [one for one in tree if one.pid != self.init_pid and one.pid not in others]

    def may_have_processes(self) -> bool:
        """A walk can miss processes that fork and exit without pause. Their reaper cannot."""
        if self.namespace == OWN:
            return self.reports >= 0  # The init leaves with its last child.
        return not self._callers and reaping.has_children()

    def isolation(self, cgroup_kind: str) -> str:
        def part(name: str, value: str, why: str) -> str:
            return f"{name}={value} ({why})" if why else f"{name}={value}"

        kind = f"{cgroup_kind}-v{self.cgroup.job.version}" if self.cgroup else NONE
        return ", ".join(
            (
                part("namespace", self.namespace, self.no_namespace_because),
                part("cgroup", kind, self.no_cgroup_because),
            )
        )


def explain_exec_error(executable: str, number: int) -> str:
    import errno

    cause = os.strerror(number)
    if number == errno.ENOENT and files.is_file(executable):
        try:
            with open(executable, "rb") as file:
                line = file.readline(200).rstrip(b"\n")
        except OSError:
            line = b""
        cause = "its loader or interpreter does not exist"
        if line.startswith(b"#!"):
            cause = f"its interpreter {files.decode(line[2:]).strip()} does not exist"
            cause += " (the file has Windows line endings)" if line.endswith(b"\r") else ""
    return f"{executable}: {cause}"
