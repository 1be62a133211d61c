"""Records the scoreboard's cases for tests/unit/verdict/test_replay.py: the observations that each
first run saved, and the final ads of the jobs whose class does not tell the whole cause."""

import json
import re

from tests.guest.image import PROJECT

SITE = "v2 nested"
FOLDER = PROJECT / "tests/recorded/observations"
ADS = PROJECT / "tests/recorded/lost-and-slow.long"
_IN_GUEST = "/run/observations"
PREPARE = f"mkdir -m 1777 {_IN_GUEST}"
CONFIG = f"CONDOR_HOOKS_SAVE_OBSERVATIONS_IN = {_IN_GUEST}\n"
_saved, _ads = {}, {}


def keep(pool, job, case):
    if first := pool.run(f"ls {_IN_GUEST}/{job.id}-*").stdout.partition("\n")[0]:
        truth = {"class": case.cause, "names": case.names}
        _saved[case.name] = {"truth": truth, **json.loads(pool.guest.read(first))}
    if case.names:
        job.finished()
        ad = pool.sh(f"condor_history -limit 1 -long {job.id}")
        _ads[case.name] = f'Case = "{case.name}"\n{ad}'


def save():
    FOLDER.mkdir(exist_ok=True)
    for name, saved in _saved.items():
        stem = "-".join(re.findall(r"\w+", name.lower().replace("'", "")))
        (FOLDER / f"{stem}.json").write_text(json.dumps(saved) + "\n")
    ADS.write_text("".join(ad for _, ad in sorted(_ads.items())))
