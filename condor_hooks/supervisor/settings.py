"""The settings for one job: the submit file's, over the site's, over ours.

The site's knobs reach us in the machine ad; config.d/execute.conf puts them there.
"""

from __future__ import annotations

from condor_hooks.condor import ads
from condor_hooks.supervisor import userns

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping

    from condor_hooks.supervisor.context import Context

_BOOLEANS = {
    "true": "true",
    "yes": "true",
    "1": "true",
    "false": "false",
    "no": "false",
    "0": "false",
}
_OOM_POLICIES = {word: word for word in ("hold", "report", "continue")}
_SIGNAL_TARGETS = {word: word for word in ("auto", "main", "all")}


class Settings:
    oom_policy = "hold"
    signal_target = "auto"
    no_namespace_because = ""
    requeue_on_kill = False
    require_isolation = False
    observe_only = False
    stray_wait_s = 3
    kill_wait_s = 5
    policy_wait_s = 120

    def __init__(self) -> None:
        self.notes: list[str] = []


class SettingsReader:
    def __init__(self, context: Context) -> None:
        self._job = context.job
        self._machine = context.machine
        self._evaluate = context.evaluate
        self._variable = context.variable
        self._notes: list[str] = []

    def _value(self, name: str, my: ads.Ad, target: ads.Ad) -> ads.Value:
        try:
            return ads.literal(my.expression(name))
        except ads.NotLiteral:
            return self._evaluate(name, my, target)

    def site(self, name: str) -> ads.Value:
        return self._value(f"CondorHooks{name}", self._machine, self._job)

    def _word(self, name: str, my: ads.Ad, target: ads.Ad, words: Mapping[str, str]) -> str:
        """A choice among words, in any letter case, quoted or not; "" if none was made."""
        expression = my.expression(name)
        if expression.lower() in words:
            return words[expression.lower()]
        value = self._value(name, my, target)
        word = words.get(str(value).strip().lower(), "")
        # An expression may leave the choice open, but a lone unknown name is a mistyped word.
        if not word and name in my and (value is not None or expression.isidentifier()):
            allowed = ", ".join(dict.fromkeys(words.values()))
            self._notes.append(
                f"{name} = {expression[:40]} is not one of {allowed}; the default was used."
            )
        return word

    def _site_word(self, name: str, words: Mapping[str, str]) -> str:
        return self._word(f"CondorHooks{name}", self._machine, self._job, words)

    def _choice(self, name: str, words: Mapping[str, str]) -> str:
        return self._word(name, self._job, self._machine, words) or self._site_word(name, words)

    def _seconds(self, name: str, default: int) -> int:
        value = self.site(name)
        return int(value) if isinstance(value, (int, float)) and 0 <= value < 1e6 else default

    def _no_namespace_because(self) -> str:
        wanted = self._choice("PidNamespace", _BOOLEANS)
        if wanted:
            return "PidNamespace is false" if wanted == "false" else ""
        if self._machine.text("AssignedGPUs"):
            return "GPU tools need the host's PIDs"
        return userns.harm_to_job(
            sandbox=self._variable("_CONDOR_SCRATCH_DIR"),
            submit_folder=self._job.text("OrigIwd"),
            ticket_cache=self._variable("KRB5CCNAME"),
        )

    def read(self) -> Settings:
        settings = Settings()
        settings.notes = self._notes
        if self._machine.flag("CondorHooksObserveOnly"):
            settings.observe_only = True
            settings.signal_target = "main"
            settings.no_namespace_because = "observing only"
            settings.stray_wait_s = 0
            return settings
        settings.oom_policy = self._choice("OomPolicy", _OOM_POLICIES) or "hold"
        settings.signal_target = self._choice("SignalTarget", _SIGNAL_TARGETS) or "auto"
        settings.no_namespace_because = self._no_namespace_because()
        settings.requeue_on_kill = self._choice("RequeueOnExternalKill", _BOOLEANS) == "true"
        settings.require_isolation = self._site_word("RequireIsolation", _BOOLEANS) == "true"
        settings.stray_wait_s = self._seconds("StrayWait", Settings.stray_wait_s)
        settings.kill_wait_s = self._seconds("KillWait", Settings.kill_wait_s)
        settings.policy_wait_s = self._seconds("PolicyWait", Settings.policy_wait_s)
        return settings


def is_supervised(context: Context) -> bool:
    """Must agree with CONDOR_HOOKS_SUPERVISED in config.d/execute.conf, which adds our headroom.

    The work of an interactive job happens in its ssh session, and Docker bypasses the wrapper.
    """
    job = context.job
    if job.flag("InteractiveJob") or job.flag("WantDocker"):
        return False
    return SettingsReader(context).site("Supervise") is True
