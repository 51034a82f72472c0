"""Says how the incidents of each kind are treated. Nothing else tells kinds apart, outside their own detectors."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

from latentwatch.incidents.escalation import SLICE_REQUESTS, Pace
from latentwatch.incidents.incident import Kind
from latentwatch.signals.deep import WINDOW


@dataclass(frozen=True)
class Policy:
    pace: Pace = field(default_factory=Pace)
    may_alert: bool = True  # not so where harmless changes raise the kind too
    needs_baseline: bool = True  # to alert, and to keep requests out of learning; a provisional one will not do
    is_learned: bool = False  # its requests enter the next baseline, which ends it
    outlives_rollout: bool = True  # it is about the requests, so the next revision goes on with it
    follows_model: bool = False  # a change of the model raises it too, and then explains it
    # What must still exist for it to be judged: its app's own space, its app, or the stream and any app it names.
    scope: Literal["population", "app", "stream"] = "stream"
    refusal: str = ""  # why it cannot be accepted


_ROUND = Pace(conclusive=True)
_ODD_POD = "A pod that differs from its peers cannot be a part of the normal; repair it or remove it."
_POLICIES = {
    Kind.TRAFFIC: Policy(follows_model=True, scope="population"),
    Kind.PROFILE: Policy(Pace(steps=1), follows_model=True, scope="population"),  # a step is a measurement
    Kind.MIX: Policy(may_alert=False, is_learned=True, outlives_rollout=False, follows_model=True, scope="population"),
    Kind.PROMPT: Policy(may_alert=False, scope="app"),
    Kind.FLOOD: Policy(),
    Kind.ATTACK: Policy(needs_baseline=False, scope="app"),
    Kind.ANSWERS: Policy(Pace(SLICE_REQUESTS // 4)),  # its steps are one app's answers
    Kind.MODEL: Policy(_ROUND, needs_baseline=False, is_learned=True, outlives_rollout=False),
    Kind.POD: Policy(_ROUND, outlives_rollout=False, follows_model=True, refusal=_ODD_POD),
    Kind.DEEP: Policy(Pace(WINDOW // 2), may_alert=False, is_learned=True, outlives_rollout=False, follows_model=True),
}
_OTHER = Policy()


def policy(kind: Kind) -> Policy:
    return _POLICIES.get(kind, _OTHER)
