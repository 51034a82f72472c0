"""Counts each symptom against its usual share: in each app, and in all apps together."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field

from latentwatch.apps.app import WHOLE_STREAM
from latentwatch.baseline.answers import symptom
from latentwatch.drift.counting import Count

EXCESSES = (0.002, 0.01, 0.03, 0.1)  # of the answers, each about three times the last, so that any rise is near one
LEAST_SIGN = 0.5  # nats, for an app to count as showing a rise
ALL_APPS = None  # in the place of an app's id


@dataclass(repr=False)
class Rise:
    count: Count = field(default_factory=lambda: Count(EXCESSES))
    answers: int = 0  # of its scope, up to which it is counted
    onset: int = 0  # the serial of the answer at which its evidence last began


class Rises:
    def __init__(self) -> None:
        self._answers: Counter[str | None] = Counter()
        self._rises: dict[tuple[str | None, str], Rise] = {}  # by app and symptom

    def add_answer(self, app: str) -> None:
        self._answers[app] += 1
        self._answers[ALL_APPS] += 1

    def add_hit(self, scope: str | None, name: str, bound: float, serial: int, burst: float) -> None:
        """Counts the latest answer as one with this symptom."""
        rise = self._current(scope, name, without=1)
        rise.onset = serial if rise.count.nats <= 0 else rise.onset
        rise.count.add_member(bound, burst=burst * symptom(name).is_provoked)
        rise.answers += 1

    def in_excess(self, app: str, name: str, notice: float, taken: Collection[str]) -> tuple[str, Rise] | None:
        """Blames all apps only if several show the rise, and otherwise this one. Those `taken` have an incident."""
        whole, own = self._current(ALL_APPS, name), self._current(app, name)
        if whole.count.nats >= notice:
            apps = [one for one, other in list(self._rises) if other == name and one is not ALL_APPS]
            showing = [one for one in apps if one in taken or self._current(one, name).count.nats >= LEAST_SIGN]
            if len(showing) > 1:
                return WHOLE_STREAM, whole
        return (app, own) if own.count.nats >= notice and app not in taken else None

    def strongest(self) -> Iterator[float]:
        return (self._current(*key).count.nats for key in list(self._rises))

    def drop(self, label: str) -> None:
        """Forgets the evidence of a label, which would open its incident again."""
        self._rises = {key: rise for key, rise in self._rises.items() if symptom(key[1]).label != label}

    def __len__(self) -> int:
        return len(self._answers)

    def _current(self, scope: str | None, name: str, without: int = 0) -> Rise:
        answers = self._answers[scope] - without
        rise = self._rises.get((scope, name)) or self._rises.setdefault((scope, name), Rise(answers=answers))
        rise.count.add_others(answers - rise.answers)
        rise.answers = answers
        return rise
