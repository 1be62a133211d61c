"""The states, events and effects of which routes.py makes its tables."""

from __future__ import annotations

from enum import Enum, auto

from condor_hooks.verdict.words import StrEnum


class State(Enum):
    BY_STARTD = auto()  # Each route begins in the state of its name.
    AWAITING_STARTD = auto()
    WITHDRAWN = auto()
    AWAITING_KILL = auto()
    STARTD_IS_SILENT = auto()

    BY_STARTER = auto()
    HANDING_OVER = auto()

    BY_EXIT = auto()
    AWAITING_SHADOW = auto()
    CONFIRMING = auto()
    AWAITING_OTHER_NODE = auto()

    DONE = auto()  # The wrapper ends with the verdict's status.


class Event(Enum):
    ENTERED = auto()  # comes first in every state
    TICK = auto()
    DEADLINE = auto()
    STOP_SIGNAL = auto()  # from the starter, for our own request or for anyone's vacate
    SHADOW_ANSWERS = auto()
    SHADOW_IS_AWAY = auto()
    ACKNOWLEDGED = auto()
    SERVICE_IS_AWAY = auto()  # The starter's periodic update may still take the request.
    NOBODY_HEARS = auto()  # The service is away, and chirp is closed too.


class Effect(StrEnum):
    PROBE_SHADOW = "probe_shadow"
    RETURN_OUTPUT = "return_output"  # stdout and stderr, through chirp
    WITHHOLD_OUTPUT = "withhold_output"  # all but stdout and stderr
    LOG_EVENT = "log_event"
    SEND_DELAYED = "send_delayed"
    SEND_NO_ACTION = "send_no_action"  # delayed too, but the startd is asked for nothing
    SEND_ESSENTIALS = "send_essentials"  # at once, and at most five attributes
    SEND_ACTION = "send_action"  # at once, what a carried job's policy needs beyond those
    SEND_ALL = "send_all"  # at once, every attribute that the shadow lacks
    TELL_SERVICE = "tell_service"  # for its log, and so that it gives no verdict of its own
    ASK_STARTD = "ask_startd"  # through the service, to hold or to requeue
    WITHDRAW = "withdraw"  # that request
    HOLD_AT_EXIT = "hold_at_exit"  # by the submit node's policy, since the node has failed to
    REPORT_SILENCE = "report_silence"
    FILL_SLOT = "fill_slot"
    DIE_BY_SIGKILL = "die_by_sigkill"
