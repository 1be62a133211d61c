"""Runs the pool tests: one boot for each site, with that site's tests side by side.

A test names its sites with `@on(...)` and takes `pool` and its own parameters, but no fixture.
When the first test of a site comes up, all of them start in threads, and each pytest item then
reports its own thread's outcome. Tests marked `alone` follow one by one.
"""

import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.guest import image
from tests.guest.pool import Pool
from tests.pool.sites import SITES

SIDE_BY_SIDE = 10
LOGS = image.PROJECT / "build" / "pool-logs"


def pytest_generate_tests(metafunc):
    names = [name for mark in metafunc.definition.iter_markers("on") for name in mark.args]
    if names:
        metafunc.parametrize("pool", names, indirect=True)


def _site_of(item):
    return item.callspec.params.get("pool") if hasattr(item, "callspec") else None


def _is_alone(item):
    return item.get_closest_marker("alone") is not None


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    order = [None, *SITES]
    items.sort(key=lambda item: (order.index(_site_of(item)), _is_alone(item)))


class Pools:
    """The guest of the site whose tests are running."""

    def __init__(self, session, folder):
        self._session = session
        self._folder = folder
        self._image = None
        self._name = self._pool = self._failure = self._threads = None
        self._failures_before = 0
        self.outcomes = {}

    def get(self, name):
        if name != self._name:
            self.close()
            self._name, self._failure = name, None
            try:
                self._start(name)
            except Exception as error:
                self._failure = error
        if self._failure:
            raise self._failure
        return self._pool

    def _start(self, name):
        self._image = self._image or image.build(self._folder)
        self._failures_before = self._session.testsfailed
        self._pool = Pool(self._image, SITES[name], self._folder)
        self._threads = ThreadPoolExecutor(SIDE_BY_SIDE)
        for item in self._session.items:
            if _site_of(item) == name and not _is_alone(item):
                arguments = {**item.callspec.params, "pool": self._pool}
                self.outcomes[item] = self._threads.submit(item.obj, **arguments)

    def close(self):
        if self._pool is None:
            return
        self._threads.shutdown(wait=False, cancel_futures=True)
        try:
            if self._session.testsfailed > self._failures_before:
                self._save_logs()
        finally:
            self._pool.close()
            self._pool = None

    def _save_logs(self):
        folder = Path(LOGS, self._name)
        subprocess.run(["rm", "-rf", folder], check=True)
        folder.mkdir(parents=True)
        where = f"{self._pool.log_dir}/* /var/log/syslog"
        pack = f"dmesg >{self._pool.log_dir}/dmesg; tar cz {where} /home/*/case*/log | base64"
        packed = self._pool.guest.run(pack).stdout
        subprocess.run("base64 -d | tar xz", shell=True, input=packed.encode(), cwd=folder)


@pytest.fixture(scope="session")
def pools(request, tmp_path_factory):
    if missing := image.missing_tools():
        pytest.skip(f"the guest needs {', '.join(missing)}; scripts/test installs them")
    running = Pools(request.session, tmp_path_factory.mktemp("guest"))
    yield running
    running.close()


@pytest.fixture
def pool(request, pools):
    return pools.get(request.param)


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    running = pyfuncitem.funcargs.get("pools")
    if running and pyfuncitem in running.outcomes:
        running.outcomes.pop(pyfuncitem).result()
        return True
    return None
