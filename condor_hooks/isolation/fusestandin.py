"""What a job finds in place of fusermount; see fuse.py, which appends the call of `main`.

It runs twice. The job's copy signals the init, and hands its arguments, environment and open files
to a second copy that the init starts, which runs the original. It imports nothing of ours, so that
an upgrade under a running job cannot break it.
"""

from __future__ import annotations

import fcntl
import getopt
import json
import os
import signal
import socket
import struct
import sys

_DEADLINE_S = 120
_OPTIONS = (
    "hVo:uqz",
    ["help", "version", "options=", "unmount", "quiet", "lazy", "auto-unmount", "comm-fd="],
)
# The capability does not make the loader ignore LD_PRELOAD and its kind, as setuid would.
_VARIABLES = ("_FUSE_COMMFD", "_FUSE_COMMFD2")
_MOST_FILES = 253  # in one message; see unix(7)


def _address(asker: int) -> str:
    return f"\0condor-hooks-fuse-{os.readlink('/proc/self/ns/pid')}-{asker}"


def _is_from_this_job(connection: socket.socket) -> bool:
    """The whole node can reach the address, but a process outside the namespace has no PID."""
    credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
    pid, uid, _ = struct.unpack("iII", credentials)
    return bool(pid and uid == os.getuid())


def _as_file(program: str) -> int:
    fd = os.memfd_create("fusermount")
    os.write(fd, bytes.fromhex(program))
    return fd


def check_arguments(arguments: list[str]) -> None:
    """Only fusermount's own options, and at most one mount point."""
    _, mount_points = getopt.gnu_getopt(arguments, *_OPTIONS)
    if len(mount_points) > 1:
        raise getopt.GetoptError("there is more than one mount point")


def _ask() -> int:
    check_arguments(sys.argv[1:])  # The other half could not say why it refuses.
    fds = sorted(
        int(fd) for fd in os.listdir("/proc/self/fd") if os.path.exists(f"/proc/self/fd/{fd}")
    )
    fds = fds[:3] + fds[3:][3 - _MOST_FILES :]  # libfuse's socket is among the newest
    listener = socket.socket(socket.AF_UNIX)
    listener.settimeout(_DEADLINE_S)
    listener.bind(_address(os.getpid()))
    listener.listen()
    os.kill(1, signal.SIGRTMIN)
    while not _is_from_this_job(connection := listener.accept()[0]):
        connection.close()
    socket.send_fds(connection, [b"!"], fds)
    connection.sendall(json.dumps([sys.argv, dict(os.environ), fds]).encode() + b"\n")
    # To the end, so that the other half has gone before the job can.
    status = connection.makefile("rb").read()
    return status[0] if status else 1


def _serve(asker: int, original: str) -> None:
    connection = socket.socket(socket.AF_UNIX)
    connection.connect(_address(asker))
    if not _is_from_this_job(connection):
        return
    _, received, _, _ = socket.recv_fds(connection, 1, _MOST_FILES)
    arguments, asked_environment, numbers = json.loads(connection.makefile("rb").readline())
    check_arguments(arguments[1:])
    environment = {n: asked_environment[n] for n in _VARIABLES if n in asked_environment}
    ours = [_as_file(original), *received]
    # Above every number that the files had, so that giving one its number closes no other.
    program, *moved = (fcntl.fcntl(fd, fcntl.F_DUPFD_CLOEXEC, max(numbers) + 1) for fd in ours)
    for fd in ours:
        os.close(fd)
    renumber = [(os.POSIX_SPAWN_DUP2, fd, number) for fd, number in zip(moved, numbers)]
    pid = os.posix_spawn(f"/proc/self/fd/{program}", arguments, environment, file_actions=renumber)
    status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    connection.sendall(bytes([status if status >= 0 else 128 - status]))
    os._exit(0)


def _is_beside_the_init(home: str) -> bool:
    try:
        with open("/proc/1/comm") as name:
            in_sight = name.read() == "condor-init\n"
        same_pids = os.readlink("/proc/self") == str(os.getpid())
        return in_sight and same_pids and os.readlink("/proc/self/ns/mnt") == home
    except OSError:
        return False


def main(home: str, original: str) -> None:
    """`home` is the job's mount namespace, and `original` the real fusermount in hexadecimal."""
    try:
        if asker := os.environ.get("CONDOR_HOOKS_FUSE_ASKER"):
            _serve(int(asker), original)
        elif _is_beside_the_init(home):
            sys.exit(_ask())
        else:
            # In namespaces of the job's own making it would not have been setuid either.
            os.execve(_as_file(original), sys.argv, os.environb)
    except (OSError, getopt.GetoptError) as error:
        sys.exit(f"{sys.argv[0]} (through condor-hooks): {error}; try +PidNamespace = false")
