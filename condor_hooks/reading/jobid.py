"""Job IDs as people type and paste them."""

from __future__ import annotations

import re
import unicodedata
from dataclasses import dataclass

from condor_hooks.errors import UserError
from condor_hooks.reading.jobad import JobAd

# This matches 12, "12." as condor_submit ends its sentence, 12.3, and the event log's 012.003.000.
_ID = re.compile(r"(?:(?:job|cluster)\s*)?(\d{1,9})(?:\.(?:(\d{1,9})(?:\.0+)?|\*))?", re.I | re.A)
_GLOBAL_ID = re.compile(r"([^#\s]+)#([\d.]+)#\d+")


@dataclass(frozen=True)
class JobId:
    cluster: int
    proc: int | None = None  # None stands for the whole cluster.
    schedd: str | None = None  # A GlobalJobId names the schedd.

    def __str__(self) -> str:
        return f"cluster {self.cluster}" if self.proc is None else f"job {self.cluster}.{self.proc}"

    @property
    def constraint(self) -> str:
        proc = "" if self.proc is None else f" && ProcId == {self.proc}"
        return f"ClusterId == {self.cluster}{proc}"

    def matches(self, job: JobAd) -> bool:
        return job.cluster == self.cluster and self.proc in (None, job.proc)


def parse_job_id(typed: str) -> JobId:
    text = unicodedata.normalize("NFKC", typed).strip().lstrip("(\"'").rstrip(")\"'.,:;")
    schedd = None
    if whole := _GLOBAL_ID.fullmatch(text):
        schedd, text = whole.groups()
    match = _ID.fullmatch(text)
    if not match:
        raise UserError(
            f"'{typed}' is not a job ID or a file; try 1234.0 for a job or 1234 for a cluster"
        )
    return JobId(int(match[1]), int(match[2]) if match[2] else None, schedd)
