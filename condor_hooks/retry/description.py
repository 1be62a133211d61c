"""A submit description that queues jobs again from their own ads.

HTCondor has no command for that, and the jobs' submit file cannot serve: it may have changed, and
its macros may have come from a command line. So each attribute is set as it stands, by a `MY.`
line, which condor_submit applies after everything that it has worked out itself.
"""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence

from condor_hooks.condor.ads import Ad

# What condor_submit, the schedd, the shadow or the starter writes about one job's life. Any other
# attribute may be the submitter's or the site's, and so is kept.
_OF_ONE_LIFE = re.compile(
    r"""
    ClusterId | ProcId | GlobalJobId | QDate | Owner | User | OsUser | MyType | TargetType
    | ServerTime | Condor(Version|Platform) | SubmitVersion | TotalSubmitProcs | Job(Batch|Set)Id
    | JobMaterialize\w+ | EditedClusterAttrs | AutoCluster(Id|Attrs) | AuthToken\w+
    | x509UserProxy\w+ | DelegatedProxyExpiration | TimerRemove | SubmitEventNotes
    | (Last|Initial)?JobStatus(OnRelease)? | EnteredCurrentStatus | CompletionDate
    | JobFinishedHookDone
    | (Last)?(Hold|Vacate|Release|Remove|Requeue)Reason(Code|SubCode)? | TerminationPending
    | (Pre|Post)?(Cmd)?Exit(BySignal|Code|Signal|Status|Reason) | ToE | JobCore(Dumped|FileName)
    | Exception(Hierarchy|Type|Name) | RequestResult(Sub)?Code | ShadowBday | WallClockCheckpoint
    | Num(Ckpts|Pids|Restarts|SystemHolds|Shadow(Starts|Exceptions))(_RAW)?
    | Num(In|Out)putTransferStarts | ProvisionedResources | TransferQueued
    | Num(Holds|Vacates)(ByReason)?(PreExecution)? | TotalJobReconnectAttempts | TotalSuspensions
    | NumJob(Completions|CoolDowns|Matches|Reconnects|Starts) | JobCoolDownExpiration
    | Job(Current\w+|(Last)?StartDate|DisconnectedDate|RunCount|Duration|Pid|State|CpuInstructions)
    | JobVMCpuUtilization | JobPreparingTasks | CheckpointNumber | LastCkptTime | FirstJobMatchDate
    | Last(MatchTime|RejMatch\w+|JobLeaseRenewal|SuspensionTime|VacateTime|ShadowException)
    | LastFileTransferError\w+ | InitialWaitDuration | Activation\w*Duration
    | (Last|All)?Remote(Hosts?|Pool|SlotID|SysCpu|UserCpu|WallClockTime) | (Last)?PublicClaimIds?
    | Start(d|er)(IpAddr|Principal) | CurrentHosts | OrigMaxHosts | Submitter(Negotiating)?Group
    | (Committed|Cumulative)(Slot|Suspension|Transfer)?Time | CumulativeRemote(Sys|User)Cpu
    | (ImageSize|ResidentSetSize|ProportionalSetSizeKb)(_RAW)? | (Disk|Executable)(Usage|Size)_RAW
    | (Memory|Cpus|GPUs(Average|Memory)?)Usage | AssignedGPUs | \w+Provisioned
    | (Recent)?(Block(Read|Write)(s|K?bytes)|Stats(Lifetime|LastUpdateTime|TickTime)(Starter)?)
    | RecentWindowMaxStarter | Bytes(Sent|Recvd) | Network(In|Out) | IOWait | ScratchDirFileCount
    | Transfer(In|Out)(Queued|Started|Finished) | Transfer(Input|Output|Common)Stats
    | Transferring(In|Out)put | SpooledOutputFiles | Std(out|err)Mtime | Stage(In|Out)(Start|Finish)
    | ExecuteDirWasEncrypted | MATCH_\w+ | MachineAttr\w+ | NegotiatorMatchExpr\w+ | _condor_\w+
    | Chirp(?!RetryMemory)\w+
    """,
    re.X | re.I,
)
# These lines only satisfy condor_submit. It derives the attributes below from them and from the
# lines that are missing, so a job that lacked one of those must be said to lack it.
_STAND_INS = ("executable = /bin/true", "universe = vanilla", "skip_filechecks = true")
_DERIVED = (
    "Args", "Arguments", "Env", "Environment", "TransferIn", "TransferOut", "TransferErr",
    "ShouldTransferFiles", "WhenToTransferOutput", "JobSubmitFile", "JobLeaseDuration",
    "FileSystemDomain",
)  # fmt: skip

_STRING = re.compile(r'("(?:\\"(?!$)|[^"])*")')
# condor_submit passes over `$$`, and would not expand a `$(DOLLAR)` that follows a `$`.
_MACRO = re.compile(r"(?<!\$)\$(?=\w*\()")
_SUBSTITUTION = re.compile(r"\$\$\(\[.*?\]\)")
_OWN_NUMBER = re.compile(r"(?<![\w.])(?:MY\.)?(ClusterId|ProcId)\b", re.I)


class WholeAd(Ad):
    """All of a job's attributes, with their names as they were spelt."""

    def __init__(self, text: str) -> None:
        super().__init__(text)
        self.names = re.findall(r"^(\w+) = ", text, re.M)

    @property
    def id(self) -> str:
        return f"{self.integer('ClusterId')}.{self.integer('ProcId')}"

    def with_its_numbers(self, name: str) -> str:
        """The new job gets another ID, and `$$([ProcId])` would then choose another job's item."""

        def pinned(text: str) -> str:
            return _OWN_NUMBER.sub(lambda number: self.expression(number[1]), text)

        return "".join(
            _SUBSTITUTION.sub(lambda found: pinned(found[0]), part) if index % 2 else pinned(part)
            for index, part in enumerate(_STRING.split(self.expression(name)))
        )

    def as_submitted(self) -> dict[str, str]:
        kept = (name for name in self.names if not _OF_ONE_LIFE.fullmatch(name))
        return {name: self.with_its_numbers(name) for name in kept}


def describe(jobs: Sequence[Mapping[str, str]]) -> str:
    """Gives one cluster, on hold. Each job maps the names of its attributes to expressions."""
    names = {name.lower(): name for job in (_DERIVED, *jobs) for name in job}
    ads = [{name.lower(): value for name, value in job.items()} for job in jobs]
    lines = [*_STAND_INS, "hold = true"]
    if proxy := ads[0].get("x509userproxy", "").strip('"'):
        # Only with this line does condor_submit refuse a proxy that has expired since.
        lines.append(f"x509userproxy = {_MACRO.sub('$(DOLLAR)', proxy)}")
    for key, name in names.items():
        values = [_MACRO.sub("$(DOLLAR)", ad.get(key, "undefined")) for ad in ads]
        if len(set(values)) == 1:
            lines.append(f"MY.{name} = {values[0]}")
        else:
            # Newer versions allow only one `queue` statement, and its items cannot hold any text.
            lines += (f"job{number}.{name} = {value}" for number, value in enumerate(values))
            lines.append(f"MY.{name} = $(job$(Process).{name})")
    return "\n".join([*lines, f"queue {len(jobs)}\n"])
