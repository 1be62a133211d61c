"""Records the scoreboard's cases for tests/unit/verdict/test_replay.py: what `decide` was given,
and the final ads of the jobs whose class does not tell the whole cause."""

import re

from tests.guest.image import PROJECT

SITE = "v2 nested"
FILE = PROJECT / "tests/recorded/observations.txt"
ADS = PROJECT / "tests/recorded/lost-and-slow.long"
_FOLDER = "/run/recorded"
# Added to the guest's copy of decide.py. It keeps the first ending of each job.
_RECORDER = f"""
_decide = decide
def decide(seen, policy, earlier_runs):
    import os
    if seen.supervisor and not seen.supervisor.is_running:
        title = open("/proc/self/cmdline").read()
        path = "{_FOLDER}/" + title.partition("job ")[2].strip("\\0")
        if not os.path.exists(path):
            with open(path, "w") as file:
                file.write(repr((seen, policy)))
    return _decide(seen, policy, earlier_runs)
"""
_lines, _ads = [], {}


def start(pool):
    path = "/opt/condor-hooks/lib/*/site-packages/condor_hooks/verdict/decide.py"
    pool.sh(
        f"mkdir -m 777 {_FOLDER}; cat >>{path}; python3 -m compileall -q {path}", stdin=_RECORDER
    )


def is_on(pool):
    return pool.site.name == SITE and pool.run(f"test -d {_FOLDER}").returncode == 0


def keep(pool, job, case):
    if inputs := pool.guest.read(f"{_FOLDER}/{job.id}"):
        as_code = re.sub(r"<(\w+\.\w+): [^>]*>", r"\1", inputs)
        _lines.append(f"{case.name!r}, {case.cause!r}, {case.names!r}, {as_code}\n")
    if case.names:
        job.finished()
        ad = pool.sh(f"condor_history -limit 1 -long {job.id}")
        _ads[case.name] = f'Case = "{case.name}"\n{ad}'


def save():
    FILE.write_text("".join(sorted(_lines)))
    ADS.write_text("".join(ad for _, ad in sorted(_ads.items())))
