"""Reports requests that give a known app's name with another app's prompt, and so choose what judges them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from latentwatch.drift.batch import Batch
from latentwatch.drift.claims import Claim
from latentwatch.drift.coverage import Cover
from latentwatch.drift.detector import Context, Detector, Result
from latentwatch.drift.explanation import Member, Tally
from latentwatch.incidents.findings import Evidence, Sighting
from latentwatch.incidents.incident import Kind, Subject

LABEL = "another app's prompt"
HELD_FOR = 3600.0  # seconds after the last such request, so that a rare sender is one incident


class NameDetector(Detector):
    kinds = (Kind.PROMPT,)

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._tallies: dict[str, Tally] = {}  # by the name that was given
        self._last: dict[str, float] = {}

    def detect(self, batch: Batch, claims: Sequence[Claim]) -> Iterator[Result]:
        if not self.router:
            return
        for request in batch.distinct:
            if not (app := request.observation.app):
                continue
            subject = Subject(Kind.PROMPT, app, LABEL)
            if owner := self.router.prompts_owner(request.observation):
                tally, self._last[app] = self._tallies.setdefault(app, Tally()), request.at.time
                tally.add(Member.of(request, self.context.clock))
                what = f"give this app's name with the prompt of {self.normal.decisions.names.get(owner, owner)}"
                yield Sighting(subject, request.at, tally.explain(request.serial, what), label=LABEL)
                yield Claim(subject, [request.serial])
            if subject in batch.incidents:
                last = self._last.setdefault(app, request.at.time)
                yield Evidence(subject, request.at, float(request.at.time - last < HELD_FOR))

    def cover(self, apps: Sequence[str], now: float) -> list[Cover]:
        return []  # the newcomers' detector speaks for this kind
