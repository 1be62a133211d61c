"""Reads what a dagman.out file tells of DAGMan's last run."""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Iterable
from typing import Any

from condor_hooks.reading.eventlog import EventType
from condor_hooks.reading.jobad import printable

SIGNATURE = re.compile(r"\(condor_DAGMAN\)|Event: ULOG_\w+ for \w+ Node ", re.I)

_KEPT_ERRORS = 3
_FAILED_COLUMN = 6
_EVENTS = {
    "SUBMIT": EventType.SUBMIT, "EXECUTE": EventType.EXECUTE, "JOB_EVICTED": EventType.EVICTED,
    "JOB_TERMINATED": EventType.TERMINATED, "SHADOW_EXCEPTION": EventType.SHADOW_EXCEPTION,
    "JOB_ABORTED": EventType.ABORTED, "JOB_HELD": EventType.HELD,
    "JOB_RELEASED": EventType.RELEASED, "POST_SCRIPT_TERMINATED": EventType.POST_SCRIPT,
    "JOB_RECONNECT_FAILED": EventType.RECONNECT_FAILED,
}  # fmt: skip
# Each line begins with a time, and maybe with a PID and a debug level.
_LINE = re.compile(
    r"^[ \t]*(?:\d\S* \d\S* )(?:\(\S+\) )*[ \t]*(?:"
    r"Event: ULOG_(?P<event>\w+) for \w+ Node (?P<node>\S+) "
    r"\((?P<cluster>\d{1,10})\.(?P<proc>\d{1,10})\.\d+\)(?: \{(?P<time>[^}\n]*)\})?"
    r"|Hold reason: (?P<hold>.*)"
    r"|(?:Node \S+ job proc \S+|POST Script of [Nn]ode \S+) (?P<result>completed successfully"
    r"|(?:failed with|died on) (?:status (?P<code>\d{1,3})|signal (?P<signal>\d{1,3})))"
    r"|Node Name: (?P<listed>\S+)"
    r"|(?P<counts>(?:\d{1,9} +){6,7}\d{1,9}) *$"
    r"|\*.* (?:(?P<start>STARTING UP)|EXITING WITH STATUS (?P<status>\d{1,3}))"
    r"|(?P<listing>ERROR: the following \S+ failed)"
    r"|(?P<error>(?:ERROR|Error|From submit: ERROR|Aborting DAG because|Received SIGUSR1).*)"
    r"|(?P<warning>(?i:warning).*))",
    re.M,
)


class DagmanLog:
    def __init__(self, chunks: Iterable[str] = ()) -> None:
        self._begin()
        for chunk in chunks:
            for line in _LINE.finditer(chunk):
                self._take(line)

    def _begin(self) -> None:
        """Each submission of the DAG appends to the file, and a recovery reads its events again."""
        self._events: list[dict[str, Any]] = []
        # These are the nodes that DAGMan lists as failed at its end, each with its reason.
        self.failed: dict[str, str] = {}
        self.errors: deque[str] = deque(maxlen=_KEPT_ERRORS)
        self.exit_status: int | None = None
        self.done_and_total: tuple[int, int] | None = None
        self.failed_count = 0  # by its latest table of the nodes' states
        self._listed = self._warning = ""

    def _take(self, line: re.Match[str]) -> None:
        if line["event"]:
            self._events.append(
                {
                    "EventTypeNumber": _EVENTS.get(line["event"]),
                    "Cluster": int(line["cluster"]),
                    "Proc": int(line["proc"]),
                    "EventTime": line["time"],
                    "DAGNodeName": line["node"],
                }
            )
        elif line["hold"] and self._events:
            self._events[-1]["HoldReason"] = line["hold"].strip()
        elif line["result"] and self._events:
            name = "TerminatedBySignal" if line["signal"] else "ReturnValue"
            self._events[-1][name] = int(line["signal"] or line["code"] or 0)
        elif line["listed"]:
            self._listed = printable(line["listed"])
            self.failed[self._listed] = ""
        elif line["counts"]:
            counts = list(map(int, line["counts"].split()))
            self.done_and_total = counts[0], sum(counts)
            self.failed_count = counts[_FAILED_COLUMN]
        elif line["start"]:
            self._begin()
        elif line["status"]:
            self.exit_status = int(line["status"])
        elif line["warning"]:
            self._warning = printable(line["warning"].strip())
        elif line["error"]:
            self._take_error(printable(line["error"].strip()))

    def _take_error(self, error: str) -> None:
        if self._listed and error.startswith("Error: "):
            self.failed[self._listed] = error.removeprefix("Error: ")
            return
        if "Warning is fatal" in error and self._warning:
            self.errors.append(self._warning)
        if error not in self.errors:
            self.errors.append(error)

    @property
    def events(self) -> list[dict[str, Any]]:
        """DAGMan gives no result for a job that ends after its node has failed."""
        ends = (EventType.TERMINATED, EventType.POST_SCRIPT)
        return [
            event
            for event in self._events
            if event["EventTypeNumber"] not in ends
            or not event.keys().isdisjoint(("ReturnValue", "TerminatedBySignal"))
        ]
