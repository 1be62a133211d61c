"""Measuring in the guest, where emulation slows everything down."""

import importlib.util
import subprocess
import sys

from tests.guest import image

# The guest's clock then takes 2 ns for each instruction, however long emulating it takes.
COUNTS_INSTRUCTIONS = ("-icount", "shift=1")
# Reading small kernel files from Python, as the idle supervisor and the idle service do.
YARDSTICK = """
import os, time
began = time.process_time()
for _ in range(3000):
    fd = os.open("/proc/self/stat", os.O_RDONLY)
    {int(word) for word in os.read(fd, 999).decode().split()[3:9]}
    os.close(fd)
print(time.process_time() - began)
"""


def slowdown(guest):
    """How many times longer the same work takes there than here."""
    here = float(subprocess.check_output([sys.executable, "-c", YARDSTICK]))
    return float(guest.sh("python3 -", stdin=YARDSTICK)) / here


def install_benchmarks(guest):
    """These scripts, and this machine's copy of BenchExec, which is pure Python."""
    (benchexec,) = importlib.util.find_spec("benchexec").submodule_search_locations
    pack = 'tar c --exclude=__pycache__ -C "$1" benchmarks tests -C "$2/.." benchexec | base64'
    packed = subprocess.check_output(["sh", "-c", pack, "sh", image.PROJECT, benchexec], text=True)
    home = f"/{image.PREFIX}"
    unpack = "base64 -d | tar x; python3 -m compileall -ql benchexec"
    guest.sh(f"cd {home}/lib/*/site-packages; {unpack}", stdin=packed)
    script = f"#!{home}/bin/python\nfrom benchexec.containerexecutor import main\nexit(main())\n"
    guest.write(f"{home}/bin/containerexec", script, mode=0o755)
