"""Does to the jobs of bin/ending what they ask for, as root, and lists the kernel's OOM victims.

From the host, each such step would cost the emulated guest a shell and a `ps`.
"""

import contextlib
import os
import re
import signal
import socket
import socketserver
import struct
import subprocess
import threading
import time
from pathlib import Path

ADDRESS = "/run/director.sock"
TOGETHER = threading.Barrier(4)
ONE_SHORTAGE_AT_A_TIME = threading.Lock()


def family(pid):
    """The job's main process and its ancestors, by name."""
    found = {"job": pid}
    while pid:
        head, _, tail = Path(f"/proc/{pid}/stat").read_text().rpartition(")")
        found.setdefault(head.partition("(")[2], pid)
        pid = int(tail.split()[1])
    return found


def targets(pid, part):
    daemon = {"service": "condor-hooks-d", "schedd": "condor_schedd|condor_shadow"}.get(part)
    if daemon:
        return map(int, subprocess.run(["pgrep", "-x", daemon], capture_output=True).stdout.split())
    names = {"supervisor": "condor-hooks", "init": "condor-init", "starter": "condor_starter"}
    return [family(pid)[names.get(part, part)]]


def insist(pid, *command):
    """The schedd may be away."""
    while subprocess.run(command, capture_output=True).returncode and Path(f"/proc/{pid}").exists():
        time.sleep(10)


class Request(socketserver.StreamRequestHandler):
    def handle(self):
        verb, *words = self.rfile.readline().decode().split()
        peer = self.request.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
        getattr(self, verb)(struct.unpack("iII", peer)[0], *words)

    def together(self, _pid):
        try:
            TOGETHER.wait(timeout=20)
        except threading.BrokenBarrierError:
            TOGETHER.reset()  # Fewer have come, and go together all the same.

    def kill(self, pid, part, delay):
        victims = list(targets(pid, part))
        self.request.shutdown(socket.SHUT_RDWR)
        time.sleep(float(delay))
        for victim in victims:
            with contextlib.suppress(ProcessLookupError):
                os.kill(victim, signal.SIGKILL)

    def warn(self, pid):
        subprocess.run(["/run/earlyoom", str(pid)], check=True)

    def remove(self, pid, job):
        insist(pid, "condor_rm", job)

    def vacate(self, pid, job):
        insist(pid, "condor_vacate_job", job)

    def exhaust(self, pid):
        """Have the node's OOM killer choose this job."""
        with ONE_SHORTAGE_AT_A_TIME:
            Path(f"/proc/{pid}/oom_score_adj").write_text("1000")
            Path("/proc/sysrq-trigger").write_text("f")
            self.rfile.read()  # until it is dead


def list_victims():
    log = os.open("/dev/kmsg", os.O_RDONLY)
    os.lseek(log, 0, os.SEEK_END)
    with open("/run/oom-victims", "a", buffering=1) as victims:
        while True:
            with contextlib.suppress(BrokenPipeError):
                record = os.read(log, 8192).decode()
                if killed := re.search(
                    r"cgroup out of memory: Killed process \d+ \((.*?)\)", record
                ):
                    victims.write(f"{killed[1]}\n")


os.symlink("/bin/kill", "/run/earlyoom")
threading.Thread(target=list_victims, daemon=True).start()
with socketserver.ThreadingUnixStreamServer(ADDRESS, Request) as server:
    os.chmod(ADDRESS, 0o666)
    Path("/run/director.ready").touch()
    server.serve_forever()
