"""Starter hooks: where they are dangerous, and where ours would not run."""

from __future__ import annotations

from collections.abc import Iterator

from condor_hooks.checks.finding import Finding, critical, ok, or_else, unknown, warning
from condor_hooks.checks.node import Node
from condor_hooks.condor import versions
from condor_hooks.supervisor.context import MANAGED

_STARTER_HOOKS = r"\w+_HOOK_(PREPARE_JOB|PREPARE_JOB_BEFORE_TRANSFER|UPDATE_JOB_INFO|JOB_EXIT)"
_OUR_HOOKS = {"PREPARE_JOB": "prepare-hook", "JOB_EXIT": "exit-hook"}


def htcondor_makes_cgroups(node: Node) -> bool:
    allowed = not node.is_personal or node.starter["CREATE_CGROUP_WITHOUT_ROOT"].is_true
    return allowed and bool(node.starter["BASE_CGROUP"].value)


def hazard(node: Node) -> Iterator[Finding]:
    # Every keyword counts, not only the default one: a job can choose any with +HookKeyword.
    hooks = node.starter.matching(_STARTER_HOOKS)
    if not hooks:
        yield ok("No starter hook is set.")
    elif not htcondor_makes_cgroups(node):
        yield ok("Starter hooks are safe, since HTCondor makes no cgroups.")
    elif not node.site.version:
        yield unknown(
            "Starter hooks are set with HTCondor's cgroups on, which is dangerous before 24.8.1, "
            "and condor_version names no version.",
            "Repair HTCondor's installation, so that condor_version works.",
        )
    elif versions.hooks_are_safe_with_cgroups(node.site.version):
        yield ok(f"Starter hooks are safe on HTCondor {node.version_name}.")
    else:
        base = node.starter["BASE_CGROUP"]
        listed = "; ".join(f"{hook.name} ({hook.where})" for hook in hooks)
        if node.profile == MANAGED:
            fix = f"Remove {base.name} from {base.where}, then run condor_reconfig."
        else:
            fix = (
                "Remove the hooks, or upgrade HTCondor to 24.8.1 or later, or turn its cgroups "
                f"off with: {node.configure_execute(MANAGED)}"
            )
        yield critical(
            f"On HTCondor {node.version_name} with its cgroups on, a starter hook can SIGKILL "
            f"every process on the machine, or cost a job its memory limit. Set here: {listed}.",
            fix,
        )


def _bypasses(node: Node) -> Iterator[Finding]:
    loss = "such jobs start on an unfit node, and get no verdict if their supervisor is killed"
    for keyword in sorted(set(node.site.hook_keywords) - set(node.hooked_keywords)):
        yield warning(
            f"The hook keyword {keyword} was added after `configure`, so our hooks do not run "
            f"under it: {loss}.",
            node.configure_execute(),
        )
    for keyword in node.hooked_keywords:
        for kind, script in _OUR_HOOKS.items():
            plain = f"{keyword}_HOOK_{kind}"
            knob = node.starter[plain]
            if knob.value != str(node.launcher_folder / f"{script}.{keyword}"):
                yield warning(
                    f"{knob.name} in {knob.where} replaces our hook: {loss}.",
                    f"Set it as {plain}, without the prefix, and it runs after ours.",
                )
    default = node.starter["STARTER_DEFAULT_JOB_HOOK_KEYWORD"]
    if not default.value and not node.starter["STARTER_JOB_HOOK_KEYWORD"].value:
        yield warning(
            f"{default.name} is emptied in {default.where}, so our hooks do not run for jobs "
            f"that name no keyword: {loss}.",
            "Remove that line, then run condor_reconfig.",
        )


def keywords(node: Node) -> list[Finding]:
    if not node.starter["CONDOR_HOOKS_HOOKS_ARE_SAFE"].is_true:
        return [ok("Our hooks are off: before HTCondor 24.8.1 only the managed profile has them.")]
    return or_else(_bypasses(node), f"Our hooks run under {', '.join(node.hooked_keywords)}.")
