"""What to say of each kind of hold or removal, and of each problem that its words can name."""

from __future__ import annotations

from typing import NamedTuple

from condor_hooks.reading.hold_reasons import Problem, Reading
from condor_hooks.reading.holdkinds import HoldKind
from condor_hooks.verdict.advice import Advice, Remedy


class Words(NamedTuple):
    # This follows "was held" or "was removed".
    clause: str
    advice: Advice


def _repair(clause: str, text: str) -> Words:
    return Words(clause, Advice(Remedy.REPAIR, text))


_POLICY = "Read the reason above, and change what made the policy apply."
_UNCLEAR = "The reason does not say whose fault it was. Check that the files that it names exist."

_BY_KIND = {
    HoldKind.REQUESTED: Words(
        "on request", Advice(Remedy.ON_PURPOSE, "Nothing, if that was meant.")
    ),
    HoldKind.JOB_POLICY: _repair("by its own policy", _POLICY),
    HoldKind.SITE_POLICY: _repair("by the submit node's policy", _POLICY),
    HoldKind.NODE_POLICY: _repair("by its node's policy", _POLICY),
    HoldKind.MEMORY: _repair("for memory", "Raise its request_memory."),
    HoldKind.DISK: _repair("for using more disk than it asked for", "Raise its request_disk."),
    HoldKind.CPUS: _repair("for using more cores than it asked for", "Raise its request_cpus."),
    HoldKind.RUN_TIME: Words(
        "at its run-time limit",
        Advice(
            Remedy.INSPECT,
            "Another run would meet the same limit. Give it less to do, have it checkpoint, or "
            "raise the limit where that is possible: in its own policy, or as with +JobFlavour at "
            "CERN.",
        ),
    ),
    HoldKind.RESTARTS: Words(
        "for starting too often",
        Advice(
            Remedy.INSPECT,
            "The count of its starts stays, so a release would not last. Find in its event log why "
            "its runs ended, repair that, and submit it anew.",
        ),
    ),
    HoldKind.WAITING: _repair(
        "for waiting too long in the queue",
        "Check that some slot offers what it requests, and that no earlier hold stands in its way.",
    ),
    HoldKind.START: _repair("because it could not be started", "Repair what the hold names."),
    HoldKind.INPUT: _repair("because its input could not be transferred", _UNCLEAR),
    HoldKind.OUTPUT: _repair("because its output could not be transferred", _UNCLEAR),
    HoldKind.TRANSFER_SIZE: _repair(
        "because its files are too large to transfer",
        "Make its files smaller, or ask the administrator for a higher limit.",
    ),
    HoldKind.CHECKPOINT: _repair(
        "because its checkpoint failed",
        "Check that it writes each of its transfer_checkpoint_files, and then exits with its "
        "checkpoint_exit_code.",
    ),
    HoldKind.PATH: _repair(
        "because one of its files or folders cannot be used",
        "Create the file or folder that the hold names, or repair its mode.",
    ),
    HoldKind.CONTAINER: _repair(
        "because its container could not be started",
        "The reason does not say whose fault it was. Check the image's name.",
    ),
    HoldKind.CREDENTIAL: _repair(
        "for a problem with its credential or account",
        "Renew its token or proxy, or show the reason to the administrator.",
    ),
    HoldKind.NODE_SCRIPT: _repair(
        "because one of the site's scripts failed", "Show the hold to the administrator."
    ),
    HoldKind.NODE: _repair("because its node failed", "Show the hold to the administrator."),
    HoldKind.OTHER: _repair("", "Read the reason above, and repair what it names."),
}

# An empty clause leaves the kind's in place.
_BY_PROBLEM = {
    Problem.MISSING: _repair("because its input {file} is missing", "Put {file} in place."),
    Problem.NO_FOLDER: _repair("because there is no place for {file}", "Create the folder."),
    Problem.LINKED_FOLDER: _repair("", "Replace the link to a folder by the folder itself."),
    Problem.EXISTS: _repair(
        "because {file} already exists",
        "The server does not overwrite {file}: give the output another name, or delete the old "
        "one.",
    ),
    Problem.FORBIDDEN: _repair(
        "because it has no permission for {file}", "Repair the mode of {file} or its folder."
    ),
    Problem.REFUSED: _repair(
        "because it was refused access to {file}",
        "Renew its token or proxy, and check that this is entitled to {file}.",
    ),
    Problem.NO_ROOM: _repair(
        "because there is no room for its output",
        "Make room where its output goes, on the disk or in the quota.",
    ),
    Problem.SCRATCH_FULL: _repair(
        "because its input did not fit on the node",
        "If its input is larger than its request_disk, raise that; if not, the node was full.",
    ),
    Problem.PASSING: Words(
        "because a server or the network failed",
        Advice(Remedy.UNCHANGED, "Such a fault usually passes, and the job needs no change."),
    ),
    Problem.UNKNOWN_HOST: _repair(
        "because a server's name was not found",
        "Check the server's name in the reason. If it is right, the node's name service failed.",
    ),
    Problem.UNREACHABLE_IMAGE: _repair(
        "because its node could not reach its container image",
        "Check the image's path. If it is right, tell the administrator of {node}.",
    ),
    Problem.BAD_IMAGE: _repair(
        "because its container image is missing or unusable",
        "Correct the image's name or tag, or make the image available.",
    ),
    Problem.NO_INTERPRETER: _repair(
        "", "Name an interpreter that the nodes have in the script's #! line."
    ),
    Problem.NO_PROGRAM: _repair(
        "",
        "Its program, or the interpreter in its #! line, was not found: check both paths. Windows "
        "(CRLF) line ends cause that too, and dos2unix converts them.",
    ),
    Problem.BAD_FORMAT: _repair(
        "", "Give the script a #! line, or build the program or image for the nodes' CPUs."
    ),
    Problem.BROKEN_NODE: Words(
        "because its node failed",
        Advice(
            Remedy.ELSEWHERE,
            "It was the node's fault, and the job needs no change. Tell the administrator of "
            "{node}.",
        ),
    ),
}
_NEVER_WRITTEN = _repair(
    "because it never wrote {file}", "Have it write {file}, or correct transfer_output_files."
)
_NO_DESTINATION = _repair(
    "because the server has no place for {file}", "Correct the output's destination."
)
_MISSING_OBJECT = _repair(
    "because its input {file} is missing",
    "Upload {file}, or correct its name (TransferInput, for condor_qedit).",
)


def lacks_an_output(reading: Reading) -> bool:
    is_missing = (reading.kind, reading.problem) == (HoldKind.OUTPUT, Problem.MISSING)
    return is_missing and "://" not in reading.file


def words_for(reading: Reading, node: str = "") -> Words:
    general = _BY_KIND[reading.kind]
    words = _BY_PROBLEM[reading.problem] if reading.problem else general
    if lacks_an_output(reading):
        words = _NEVER_WRITTEN
    elif reading.problem == Problem.MISSING and "://" in reading.file:
        words = _MISSING_OBJECT if reading.kind == HoldKind.INPUT else _NO_DESTINATION
    names = {"file": reading.file or "a file", "node": node or "the node"}
    clause = words.clause if reading.file or "{file}" not in words.clause else ""
    advice = words.advice._replace(text=words.advice.text.format(**names))
    return Words((clause or general.clause).format(**names), advice)
