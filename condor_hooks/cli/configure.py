"""`condor-hooks configure`."""

from __future__ import annotations

import json
import textwrap
from contextlib import suppress
from pathlib import Path
from typing import Any, Callable

import click

from condor_hooks.checks import survey
from condor_hooks.checks.node import ExaminedNode
from condor_hooks.errors import UserError
from condor_hooks.install import apply, namespaces, preview, profiles, render
from condor_hooks.install.carried import Carrier
from condor_hooks.install.render import File
from condor_hooks.install.site import Site

CHANGED = 3  # 1 is an error, and 2 a mistake in the command line.
_SHOWN_CHARACTERS = 200  # of a new value. The JSON has it whole.


@click.group("configure")
def command() -> None:
    """Write HTCondor's configuration for an execute or a submit node.

    It is safe to repeat, and safe under running jobs. Afterwards run condor_reconfig.

    \b
    Examples:
      condor-hooks configure execute --dry-run
      condor-hooks configure submit
      condor-hooks configure execute --undo
    """


def _shared_options(function: Callable[..., int]) -> Callable[..., int]:
    for option in (
        click.option(
            "--exit-code",
            is_flag=True,
            help=f"Exit with {CHANGED} if anything was changed, or with --dry-run would be.",
        ),
        click.option("--json", "as_json", is_flag=True, help="Print the result as JSON."),
        click.option("--undo", is_flag=True, help="Remove the configuration again."),
        click.option(
            "--dry-run",
            is_flag=True,
            help="Show the files and the knobs that would change; change nothing.",
        ),
        click.option(
            "--dir",
            "folder",
            type=click.Path(file_okay=False, path_type=Path),
            help="The config folder; by default the last of HTCondor's LOCAL_CONFIG_DIR.",
        ),
    ):
        function = option(function)
    return function


def _folder(site: Site, given: Path | None) -> Path:
    if given:
        return given.absolute()
    if not site.has_condor:
        raise UserError("condor_config_val is not on the PATH: install HTCondor, or give --dir")
    if not site.config_dirs:
        raise UserError("HTCondor has no LOCAL_CONFIG_DIR: set one, or give --dir")
    return site.config_dirs[-1]


class _Outcome:
    def __init__(self, dry_run: bool) -> None:
        self._dry_run = dry_run
        self.facts: dict[str, Any] = {"dry_run": dry_run, "written": [], "removed": [], "notes": []}

    def write(self, files: list[File]) -> None:
        for file in files:
            if not apply.is_current(file):
                if not self._dry_run:
                    apply.write(file)
                self.facts["written"].append(str(file.path))

    def store(self, carrier: Carrier) -> None:
        if not carrier.is_stored:
            if not self._dry_run:
                carrier.store()
            self.facts["written"].append(str(carrier.path))

    def preview(self, site: Site, path: Path, text: str | None) -> None:
        if self._dry_run:
            self.facts["knobs"] = preview.changed_knobs(site, path, text)

    def remove(self, path: Path) -> None:
        if path.exists():
            if not self._dry_run:
                path.unlink()
            self.facts["removed"].append(str(path))

    def warn_of_overrides(self, site: Site, folder: Path, check: str) -> None:
        """`check` names the check that looks for later files which replace our settings."""
        if not self._dry_run and folder in site.config_dirs:
            for name, finding in survey.survey(ExaminedNode(site), set(survey.NAMES) - {check}):
                if name == check and finding.status:
                    self.facts["notes"].append(f"Warning: {finding.text} {finding.fix}")

    def show(self, as_json: bool, exit_code: bool) -> int:
        """Returns the exit status."""
        changed = bool(self.facts["written"] or self.facts["removed"])
        if as_json:
            click.echo(json.dumps({"changed": changed, **self.facts}, indent=2))
        else:
            self._tell()
        return CHANGED if changed and exit_code else 0

    def _tell(self) -> None:
        facts = self.facts
        if "profile" in facts:
            service = "with" if facts["service"] else "without"
            click.echo(f"Profile {facts['profile']}, {service} the node service: {facts['why']}.")
            click.echo(f"PID namespace {facts['namespace']}: {facts['namespace_why']}.")
        wrote, removed = ("Would write", "Would remove") if self._dry_run else ("Wrote", "Removed")
        lines = [f"{wrote} {path}" for path in facts["written"]]
        lines += [f"{removed} {path}" for path in facts["removed"]]
        for knob in facts.get("knobs", ()):
            new = textwrap.shorten(knob["new"], _SHOWN_CHARACTERS) or "not set"
            lines += [f"Would change {knob['name']}", f"  from {knob['old'] or 'not set'}"]
            lines.append(f"  to   {new}")
        if not lines:
            lines = ["Nothing to change."]
        elif not self._dry_run:
            lines.append("Now run condor_reconfig.")
        click.echo("\n".join(lines + facts["notes"]))


def _refuse_conflicts(site: Site) -> None:
    ours = f"/{render.LAUNCHER_FOLDER}/"
    for name, value in site.starter_overrides.items():
        if ours not in value:
            raise UserError(
                f"STARTER.{name} is {value}, which we would replace: "
                f"set it as {name}, without the prefix, and it will run as well as ours"
            )
    wrapper = site.knob("USER_JOB_WRAPPER")
    if ours in wrapper and wrapper.endswith("/job-wrapper"):
        raise UserError("USER_JOB_WRAPPER names our own wrapper, which would run twice: unset it")


@command.command()
@click.option(
    "--profile",
    type=click.Choice(profiles.PROFILES, case_sensitive=False),
    help="By default, the one that suits this node and its HTCondor.",
)
@click.option(
    "--namespace",
    type=click.Choice(namespaces.SOURCES, case_sensitive=False),
    help="Who makes each job's PID namespace: the starter, our own wrapper, or none. "
    "By default, the one that was last asked for, or else the starter wherever that works.",
)
@click.option("--no-service", is_flag=True, help="Leave out the root node service.")
@_shared_options
def execute(
    profile: str | None,
    namespace: str | None,
    no_service: bool,
    folder: Path | None,
    dry_run: bool,
    undo: bool,
    as_json: bool,
    exit_code: bool,
) -> int:
    """Put this node's jobs under the supervisor.

    \b
    Examples:
      condor-hooks configure execute
      condor-hooks configure execute --profile managed
      condor-hooks configure execute --namespace none
      condor-hooks configure execute --dir ~/condor/local/config.d
    """
    site = Site()
    folder = _folder(site, folder)
    outcome = _Outcome(dry_run)
    if undo:
        outcome.preview(site, folder / render.EXECUTE_FILE, None)
        outcome.remove(folder / render.EXECUTE_FILE)
        if (home := render.launcher_home(folder)).exists():
            outcome.facts["notes"].append(f"Running jobs still use {home}; delete it after them.")
        return outcome.show(as_json, exit_code)
    _refuse_conflicts(site)
    choice = profiles.choose(site, profile, not no_service)
    outcome.facts.update(profile=choice.profile, service=choice.service, why=choice.why)
    earlier = render.recorded_namespace(folder / render.EXECUTE_FILE)
    sites_knobs = preview.without_file(site, folder / render.EXECUTE_FILE)
    pids = namespaces.choose(site, sites_knobs, choice, namespace, earlier)
    outcome.facts.update(namespace=pids.source, namespace_why=pids.why)
    *launchers, config = render.execute_files(site, choice, folder, pids.record)
    outcome.preview(site, config.path, config.text)
    if not dry_run:
        _try_wrapper(launchers, folder in site.config_dirs, outcome)
    with apply.unless_htcondor_rejects(config, site):
        outcome.write([*launchers, config])
    outcome.warn_of_overrides(site, folder, "overrides")
    if choice.profile == "managed" and site.has_gpus:
        outcome.facts["notes"].append("In this profile HTCondor cannot hide GPUs from jobs.")
    return outcome.show(as_json, exit_code)


def _try_wrapper(launchers: list[File], is_live: bool, outcome: _Outcome) -> None:
    """On a copy, so that a broken upgrade never replaces a wrapper that works."""
    wrapper = next(file for file in launchers if file.path.name == "job-wrapper")
    trial = File(wrapper.path.with_name("trial"), wrapper.text, wrapper.mode)
    apply.write(trial)
    try:
        why = apply.why_wrapper_fails(trial.path)
    finally:
        trial.path.unlink()
    if why:
        problem = (
            f"jobs' users could not run the wrapper ({why}): "
            "install Python and condor-hooks where everyone can read them, such as under /opt"
        )
        if is_live:
            raise UserError(f"nothing was changed, since {problem}")
        outcome.facts["notes"].append(f"Warning: {problem}.")


@command.command()
@_shared_options
def submit(folder: Path | None, dry_run: bool, undo: bool, as_json: bool, exit_code: bool) -> int:
    """Turn on verdicts at evictions and in event logs, and automatic releases.

    It also installs print formats for condor_q and condor_history, in the config folder's
    condor-hooks/.

    \b
    Examples:
      condor-hooks configure submit
      condor-hooks configure submit --undo
    """
    site = Site()
    folder = _folder(site, folder)
    files = render.submit_files(folder)
    carrier = Carrier.of_schedd(folder)  # --undo leaves it, for the jobs that are queued.
    files.insert(-1, carrier.config_file(folder))
    outcome = _Outcome(dry_run)
    outcome.preview(site, files[-1].path, None if undo else files[-1].text)
    if undo:
        for file in reversed(files):
            outcome.remove(file.path)
        if not dry_run:
            with suppress(OSError):  # Something else lies beside our print formats.
                files[0].path.parent.rmdir()
    else:
        outcome.store(carrier)
        outcome.write(files)
        outcome.warn_of_overrides(site, folder, "submit-overrides")
    return outcome.show(as_json, exit_code)
