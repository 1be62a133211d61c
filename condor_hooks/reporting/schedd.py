"""Finding a schedd, and asking it for job ads."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import classad2
import htcondor2

from condor_hooks.errors import UserError
from condor_hooks.reporting.historyfile import HistoryReader
from condor_hooks.reporting.jobad import JobAd

_ROTATED = re.compile(r"\.\d{8}T\d{6}")
_LISTED_SCHEDDS = 5
_NO_SCAN_LIMIT = str(2**31 - 1)


@contextmanager
def _explaining(what: str) -> Iterator[None]:
    try:
        yield
    except (htcondor2.HTCondorException, OSError, RuntimeError) as error:
        raise UserError(f"{what} ({str(error).strip().rstrip('.')})") from None


def _job_ad(ad: Any) -> JobAd:
    expressions = {}
    for name in ad:
        try:
            value = ad[name]
        except UnicodeDecodeError:
            continue  # The bindings cannot hand over a string that is not UTF-8.
        if isinstance(value, str):
            expressions[name.lower()] = '"' + value.replace('"', '\\"') + '"'
        elif not isinstance(value, classad2.Value):
            expressions[name.lower()] = str(value)
    return JobAd(expressions)


def choose_schedd(known: Sequence[str], name: str | None, where: str) -> str:
    """By its name in any letter case, or by the host name without its domain."""
    wanted = (name or "").lower()
    fitting = [n for n in known if n.lower() == wanted]
    fitting = fitting or [n for n in known if not name or n.lower().startswith(f"{wanted}.")]
    if len(fitting) == 1:
        return fitting[0]
    choices = sorted(fitting or known)
    listed = ", ".join(choices[:_LISTED_SCHEDDS]) + (", ..." if choices[_LISTED_SCHEDDS:] else "")
    if fitting:
        raise UserError(f"{where} has several schedds; choose one with -name: {listed}")
    named = f" named {name}" if name else ""
    raise UserError(f"{where} has no schedd{named}" + (f"; it has {listed}" if listed else ""))


class Schedd:
    def __init__(self, name: str | None, pool: str | None) -> None:
        self._is_local = not name and not pool
        self._address = ""
        self.arguments: list[str] = []  # what leads HTCondor's own tools to it
        if self._is_local:
            self.title = "the local schedd"
            with _explaining("found no schedd on this machine; start it, or give -name and -pool"):
                self._schedd = htcondor2.Schedd()
            return
        where = f"the pool {pool}" if pool else "the pool"
        if not pool and not htcondor2.param.get("COLLECTOR_HOST"):
            raise UserError("this machine belongs to no pool; give its collector with -pool")
        with _explaining(f"cannot reach the collector of {where}"):
            collector = htcondor2.Collector(pool) if pool else htcondor2.Collector()
            known = {ad["Name"]: ad for ad in collector.locateAll(htcondor2.DaemonType.Schedd)}
        name = choose_schedd(list(known), name, where)
        self.title = f"the schedd {name}"
        self.arguments = ["-name", name, *(["-pool", pool] if pool else [])]
        self._schedd = htcondor2.Schedd(known[name])
        self._address = known[name]["MyAddress"]

    def queue(self, constraint: str, attributes: Sequence[str]) -> Iterator[JobAd]:
        with _explaining(f"cannot reach {self.title}"):
            return map(_job_ad, self._schedd.query(constraint, list(attributes)))

    def recent_history(
        self, constraint: str, attributes: Sequence[str], limit: int = -1
    ) -> Iterator[JobAd]:
        """The schedd searches only its newest HISTORY_HELPER_MAX_HISTORY jobs for this."""
        with _explaining(f"cannot read the history of {self.title}"):
            return map(_job_ad, self._schedd.history(constraint, list(attributes), limit))

    def history_files(self) -> list[Path]:
        """Oldest first; none unless they are on this machine and we may read them all."""
        knob = htcondor2.param.get("HISTORY") if self._is_local else None
        if not knob:
            return []
        current = Path(knob)
        rotated = (
            path
            for path in current.parent.glob(f"{current.name}.*")
            if _ROTATED.fullmatch(path.name.removeprefix(current.name))
        )
        files = [path for path in (*sorted(rotated), current) if os.path.exists(path)]
        return files if all(os.access(path, os.R_OK) for path in files) else []

    @property
    def can_stream_history(self) -> bool:
        return bool(self._address and shutil.which("condor_history"))

    def streamed_history(self, attributes: Sequence[str]) -> Iterator[JobAd]:
        """Through condor_history: the bindings return one list, and cannot lift the scan limit."""
        command = ["condor_history", "-name", self._address, "-stream-results", "-long"]
        command += ["-scanlimit", _NO_SCAN_LIMIT, "-attributes", ",".join(attributes)]
        with (
            tempfile.TemporaryFile() as errors,
            subprocess.Popen(command, stdout=subprocess.PIPE, stderr=errors) as tool,
        ):
            assert tool.stdout
            problem = None
            try:
                yield from HistoryReader(attributes).read(tool.stdout, "its answer")
            except UserError as error:
                problem = str(error).partition(";")[0]
            if problem or tool.wait():
                errors.seek(0)
                said = errors.read(500).decode(errors="replace").strip()
                why = said or problem or "condor_history failed"
                raise UserError(f"cannot read the history of {self.title} ({why})")
