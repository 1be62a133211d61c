"""The project's packages, built once for each test run."""

import base64
import functools
import subprocess
import threading

from tests.guest.image import PROJECT

FOLDER = PROJECT / "build" / "packages"
_building = threading.Lock()


@functools.cache
def _build(release):
    done = subprocess.run(
        [PROJECT / "scripts/package", str(release), FOLDER], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    deb, rpm = done.stdout.splitlines()[-2:]
    return deb, rpm


def built(release=1):
    """The paths of the .deb and the .rpm."""
    with _building:
        return _build(release)


def install(pool, release=1):
    """In place of the guest's wheel."""
    with open(built(release)[0], "rb") as deb:
        data = base64.b64encode(deb.read()).decode()
    script = "base64 -d >/root/new.deb; rm -f /usr/local/bin/condor-hooks; dpkg -i /root/new.deb"
    return pool.guest.sh(script, stdin=data)
