"""A seeded mix of all the endings, 16 jobs at a time, with OOMs at the same instant."""

from tests.pool import batch
from tests.pool.sites import alone, on, thorough

# A thousand in all. Under emulation a job costs most where there are hooks.
JOBS = {"nested": 400, "nested-service": 300, "managed-v2": 150, "managed-v1": 150}
if not batch.FULL:
    JOBS = {"nested-service": 16}
# As on a real pool, where one job follows another in the same slot.
CLAIMS_ARE_REUSED = "CLAIM_WORKLIFE = 1200\nNEGOTIATOR_CYCLE_DELAY = 10\nUPDATE_INTERVAL = 120\n"
MEMORY_HOLD = (21, 102)

# The class of each run, the hold, and the exit code or the negative of the signal.
TRUTH = {
    "exit": (["Exited"], None, 0),
    "exit-137": (["Exited"], None, 137),
    "segfault": (["Crashed"], None, -11),
    "stray": (["StrayProcesses"], None, 3),
    "oom": (["OutOfMemory"], MEMORY_HOLD, None),
    "childs-oom": (["OutOfMemory"], MEMORY_HOLD, None),
    "killed": (["ExternalKill"], None, -9),
    "child-killed": (["ExternalKill"], None, 0),
    "child-crashes": (["Crashed"], None, 1),
    "removed": (["Evicted"], None, None),
    "vacated": (["Evicted", "Exited"], None, 0),
    "nodes-oom": (["NodeOutOfMemory", "Exited"], None, 0),
    "unstartable": (["StartFailed"], (21, 2), None),
}


def _status(ad):
    if ad["JobStatus"] != 4:
        return None
    return -ad["ExitSignal"] if ad["ExitBySignal"] else ad["ExitCode"]


def _is_right(pool, ad):
    classes, hold, status = TRUTH[ad["Kind"]]
    if ad["Kind"] == "nodes-oom" and not pool.site.service:
        classes = ["Unknown", "Exited"]  # The kernel takes the supervisor too.
    if ad["Kind"].startswith("child-") and not pool.site.service:
        classes = ["Exited"]  # Only the service sees behind the main process.
    named = (
        not ad["Kind"].endswith("killed")
        or not pool.site.service
        or "python3" in str(ad.get("ChirpKilledBy"))
    )
    return (
        (batch.classes(ad), batch.hold(ad), _status(ad)) == (classes, hold, status)
        and (ad["ChirpExitClass"], ad["ChirpExitRun"]) == (classes[-1], ad["JobCurrentStartDate"])
        and ad.get("NumHolds", 0) == bool(hold)
        and ad["OwnOom"] == (hold == MEMORY_HOLD)
        and not any(
            ad.get(f"Chirp{n}") for n in ("SupervisorError", "UnkillableCount", "EscapedCount")
        )
        and named
    )


@on(*JOBS)
@alone
@thorough
def test_every_verdict_is_right_and_nothing_is_left_over(pool):
    chance = batch.dice(pool, "load")
    kinds = [*TRUTH, "oom", "oom"]
    kinds += chance.choices(kinds, k=JOBS[pool.site.name] - len(kinds))
    chance.shuffle(kinds)
    with pool.configured(CLAIMS_ARE_REUSED), batch.leaving_nothing(pool):
        ads = batch.run(pool, kinds, chance, at_once=16)
        assert sorted(ad["Kind"] for ad in ads) == sorted(kinds)
        wrong = [ad for ad in ads if not _is_right(pool, ad)]
        assert not wrong, "\n".join(map(str, wrong))
