"""Gives each whole answer its request and its app, and keeps account of the answers that go unused."""

from __future__ import annotations

from collections import Counter, OrderedDict, defaultdict
from collections.abc import Collection, Iterator
from typing import NamedTuple

from latentwatch.apps import Prompt
from latentwatch.apps.routing.groups import DistinctRequest, Group
from latentwatch.drift.batch import Batch
from latentwatch.drift.detector import MEMORY
from latentwatch.drift.explanation import FEWEST_REQUESTS
from latentwatch.observation import Source
from latentwatch.observation.answer import Answer
from latentwatch.util.clock import Moment

MAX_WAITING = 16_384  # requests whose answers are under way; beyond that the oldest is taken for lost
NO_SUMMARY, TEMPERATURE = "no_summary", "temperature"
CAUSES = (NO_SUMMARY, TEMPERATURE, "grammar", "short")


class Asked(NamedTuple):
    app: str | Prompt  # its prompt, while there is no baseline
    source: Source
    request_id: str
    is_claimed: bool  # by an incident of the traffic
    is_straggler: bool = False  # it came before the present baseline did


class AnswerIntake:
    def __init__(self) -> None:
        self.unanswered = 0  # distinct requests since the last that had a summary
        self._waiting: OrderedDict[int, Asked] = OrderedDict()
        self._unused: dict[str, Counter[str]] = defaultdict(Counter)  # by population; "" counts all requests

    def ended(self, batch: Batch, claimed: Collection[int]) -> Iterator[tuple[Asked, Answer, Moment]]:
        """Lists the answers of distinct requests that end in this batch. Other incidents account for the `claimed`."""
        placed: dict[int, tuple[str | Prompt, bool]] = {}
        for group in batch.groups:
            self._count_unused(group)
            for serial, app, is_muted in zip(group.serials, group.apps, group.muted.tolist(), strict=True):
                placed[serial] = (app, is_muted or serial in claimed)
        for request in batch.distinct:
            seen, self.unanswered = request.observation, 0 if _is_followed(request) else self.unanswered + 1
            if not self.unanswered:
                known, is_claimed = placed.get(request.serial) or (Prompt.of(seen), False)
                asked = Asked(known, seen.source, seen.request_id, is_claimed)
                if seen.answer:
                    yield asked, seen.answer, request.at
                else:
                    self._waiting[seen.answer_key] = asked
        while len(self._waiting) > MAX_WAITING:
            self._waiting.popitem(last=False)
        for late, at in batch.late:
            if waited := self._waiting.pop(late.key, None):
                yield waited, late.answer, at

    def unused(self) -> dict[str, float]:
        """Gives, for each cause, the share of the latest requests whose answers go unused."""
        total = sum(self._unused.values(), Counter[str]())
        return {cause: total[cause] / total[""] for cause in CAUSES} if total[""] else {}

    def at_other_temperatures(self) -> list[str]:
        """Lists the populations in which most requests are at temperatures that their space has not seen."""
        return [
            app for app, counts in self._unused.items() if 2 * counts[TEMPERATURE] > max(counts[""], FEWEST_REQUESTS)
        ]

    def note_new_baseline(self) -> None:
        self._unused.clear()
        for key, asked in self._waiting.items():
            self._waiting[key] = asked._replace(is_straggler=True)

    def _count_unused(self, group: Group) -> None:
        counts, features = self._unused[group.population.app], group.features
        grammar = sum(request.observation.grammar for request in group.requests)
        counts[""] += len(features)
        counts[NO_SUMMARY] += len(features) - sum(map(_is_followed, group.requests))
        counts["grammar"] += grammar
        counts["short"] += len(features) - grammar - int(features.answered.sum())
        if not group.population.lacks_reference:  # a new app's own temperature is no news
            low, high = group.population.reference.space.temperature_range
            is_other = (features.temperatures < low) | (features.temperatures > high)
            counts[TEMPERATURE] += int((features.answered & is_other).sum())
        if counts[""] > 2 * MEMORY:
            self._unused[group.population.app] = Counter({cause: count // 2 for cause, count in counts.items()})


def _is_followed(request: DistinctRequest) -> bool:
    return bool(request.observation.answer or request.observation.answer_key)
