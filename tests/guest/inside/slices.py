"""Plays the starter of HTCondor 25 on one whose own cgroups are off.

As root, `slices.py` puts each process that connects into NAME.scope under a NAME.slice, which has
the limit and belongs to the job's user. `slices.py COMMAND...` is the wrapper that connects.
"""

import os
import re
import socket
import struct
import sys
from pathlib import Path

ADDRESS = "\0slices"
BASE = Path("/sys/fs/cgroup/htcondor")


def place(pid, uid, gid, limit_mb):
    outer = BASE / f"slot_{pid}.slice"
    scope = outer / f"slot_{pid}.scope"
    scope.mkdir(parents=True)
    for cgroup in (BASE, outer):
        (cgroup / "cgroup.subtree_control").write_text("+memory +pids +cpu +io")
    (scope / "cgroup.procs").write_text(str(pid))
    (outer / "memory.max").write_text(f"{limit_mb}M")
    (outer / "memory.oom.group").write_text("1")
    for name in (".", "cgroup.procs", "cgroup.subtree_control"):
        os.chown(outer / name, uid, gid)


def serve():
    listener = socket.socket(socket.AF_UNIX)
    listener.bind(ADDRESS)
    listener.listen()
    while True:
        with listener.accept()[0] as client:
            peer = client.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
            place(*struct.unpack("3i", peer), int(client.recv(20)))


def wrap():
    path = Path(os.environ["_CONDOR_MACHINE_AD"])
    ad = re.sub(r"(?<=\$CondorVersion: )\S+", "25.0.13", path.read_text())
    path.unlink()
    path.write_text(ad)
    figures = re.findall(r"^(?:Memory|CondorHooksHeadroomMB) = (\d+)$", ad, re.M)
    with socket.socket(socket.AF_UNIX) as root:
        root.connect(ADDRESS)
        root.sendall(str(sum(map(int, figures))).encode())
        root.recv(1)
    os.execv("/usr/libexec/condor-hooks/nested/job-wrapper", sys.argv)


wrap() if sys.argv[1:] else serve()
