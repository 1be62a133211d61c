"""Made-up DAGs with every kind of node."""

import pytest

from condor_hooks.errors import UserError
from tests.helpers.jobads import aborted, answer, held, printed, saved, submitted, terminated


def node(name, cluster, ending, *arguments):
    job = f"{cluster}.000"
    return submitted(name, job) + ending(*arguments, job=job)


def dag(folder, description, *nodes, name="flow.dag", rescue=None, log=()):
    saved(folder, *nodes, name=f"{name}.nodes.log")
    saved(folder, *(f"12/20/26 08:00:00 {line}\n" for line in log), name=f"{name}.dagman.out")
    if rescue:
        saved(folder, f"# Nodes that failed: 1\n#   {rescue},<ENDLIST>\n", name=f"{name}.rescue001")
    return saved(folder, description, name=name)


def told(path):
    found = answer("why", path)["dag"]
    return found["done"], [node["node"] for node in found["failed"]], found["blocked"]


def exiting(status):
    return f"**** condor_scheduniv_exec.99.0 (condor_DAGMAN) pid 7 EXITING WITH STATUS {status}"


def test_nodes_are_counted_as_dagman_counts_them(tmp_path):
    description = (
        "SERVICE helper h.sub\nJOB old a.sub DONE\nJOB join a.sub NOOP\nJOB fit a.sub\n"
        "JOB slow a.sub\nJOB plot {\nexecutable = /bin/true\nnode = 7\n}\nFINAL tidy a.sub\n"
        "PARENT join CHILD fit\nPARENT fit CHILD plot\n"
    )
    nodes = node("helper", 1, aborted), node("fit", 2, terminated, 1), node("slow", 3, aborted)
    path = dag(tmp_path, description, *nodes, node("tidy", 4, terminated), rescue="fit")
    assert told(path) == (["join", "old", "tidy"], ["fit"], ["plot"])
    assert "Done: 3 of 6. Failed or held: 1." in printed("why", path)


def test_splices_are_followed(tmp_path):
    saved(tmp_path, "JOB a a.sub\nJOB b a.sub\nJOB c a.sub\nPARENT a CHILD b\n", name="d/s.dag")
    description = "SPLICE one s.dag DIR d\nSPLICE two s.dag DIR d\nPARENT one CHILD two\n"
    path = dag(tmp_path, description, node("one+a", 1, terminated, 1), node("one+c", 2, terminated))
    assert told(path) == (["one+c"], ["one+a"], ["one+b", "two+a", "two+b", "two+c"])


def test_a_splice_that_names_itself_is_refused(tmp_path):
    with pytest.raises(UserError, match="50 files deep"):
        printed("why", dag(tmp_path, "SPLICE a flow.dag\nSPLICE b flow.dag\n"))


def test_a_hold_inside_a_running_sub_dag_is_found(tmp_path):
    inner = "JOB fit a.sub\nSUBDAG EXTERNAL loop in.dag\n"
    nodes = node("fit", 5, held, "timed out", 13), submitted("loop", "6.000")
    dag(tmp_path, inner, *nodes, name="d/in.dag")
    path = dag(tmp_path, "SUBDAG EXTERNAL sub in.dag DIR d\n", submitted("sub", "1.000"))
    found = answer("why", path)["dag"]
    assert "at node sub, which is a sub-DAG that is waiting at node fit" in found["headline"]
    assert found["groups"][0]["fix"]["command"] == "condor_release 5.0"


def test_all_the_held_nodes_are_released(tmp_path):
    nodes = [node(f"n{n}", n, held, "timed out", 13) for n in (1, 2, 3)]
    path = dag(tmp_path, "JOB n1 a.sub\nJOB n2 a.sub\nJOB n3 a.sub\n", *nodes)
    assert "condor_release 1.0 2.0 3.0" in printed("why", path)


def test_dagmans_own_fatal_error_is_quoted_from_its_last_run(tmp_path):
    log = (
        "ERROR: an old complaint", exiting(1), "** condor_scheduniv_exec.99.0 STARTING UP",
        "Warning: the log is in /tmp", "ERROR: Warning is fatal error because of a setting",
        exiting(1),
    )  # fmt: skip
    dag(tmp_path, "", log=log).unlink()
    found = answer("why", tmp_path / "flow.dag.dagman.out")["dag"]
    assert found["errors"] == list(log[3:5])
    assert "given up by DAGMan: ERROR: Warning is fatal" in found["headline"]


def test_a_hold_and_a_failed_script_are_known_from_dagmans_log_alone(tmp_path):
    log = (
        "Event: ULOG_JOB_HELD for HTCondor Node fit (100.0.0) {12/20/26 09:01:00}",
        "  Hold reason: Transfer output files failure: reading from file /x/dir_1/a: (errno 2)",
        "Event: ULOG_JOB_ABORTED for HTCondor Node fit (100.0.0) {12/20/26 09:02:00}",
        "ERROR: the following Node(s) failed:",
        "      Node Name: fit", "      Node Name: pre", "Error: PRE Script failed with status 2",
        exiting(1),
    )  # fmt: skip
    found = answer("why", dag(tmp_path, "JOB fit a.sub\nJOB pre a.sub\n", log=log))["dag"]
    assert [node["headline"] for node in found["failed"]] == [
        "was held because it never wrote a, and then removed",
        "failed before it had a job: PRE Script failed with status 2",
    ]


def test_an_earlier_attempts_rescue_file_does_not_spoil_a_success(tmp_path):
    path = dag(tmp_path, "JOB fit a.sub NOOP\n", rescue="fit", log=[exiting(0)])
    assert answer("why", path)["dag"]["headline"] == "succeeded"


def test_a_running_dag_whose_pre_script_has_failed_says_so(tmp_path):
    log = ["   0       0        1       0       0          0        1       0"]
    path = dag(tmp_path, "JOB a a.sub\nJOB b a.sub\n", submitted("b", "1.000"), log=log)
    assert "is still running, but 1 node failed before having a job" in printed("why", path)
