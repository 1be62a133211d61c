"""Where a run that is under way can be followed."""

import time

from tests.guest.image import PROJECT

LOGS = PROJECT / "build" / "pool-logs"


def note(text):
    with open(LOGS / "progress", "a") as progress:
        progress.write(f"{time.strftime('%T')} {text}\n")
