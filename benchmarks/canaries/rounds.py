"""Gives rounds of canaries to a monitor, and reads what it makes of them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace
from datetime import datetime, timedelta
from typing import Any

from benchmarks.canaries import faults
from latentwatch.baseline.canaries import CANARY_PROMPTS, Canary
from latentwatch.baseline.canaries.prompts import TURN_PROMPTS
from latentwatch.engines.loading import LoadedModel
from latentwatch.monitor import Monitor
from latentwatch.observation import Observation, Stream
from latentwatch.observation.marks import PromptMarker
from latentwatch.prompts import Request

Round = list[Observation]
DATE_FORMS = ("%d %b %Y", "%Y-%m-%d", "%A, %B %e, %Y at %I:%M %p")  # Llama's, gpt-oss's, and one with all that varies
NEW_YEAR = datetime(2027, 1, 1)


def judge(reference: Round, *rounds: Round) -> dict[str, Any]:
    """Plays the reference and then the rounds. Gives each path's highest score, and the labels of the incidents.

    They all go under the name of a bfloat16 model, whose tolerance is the wider one.
    """
    monitor, stream = Monitor(), Stream("model", "bfloat16")
    scores: dict[str, float] = {}
    labels = []
    for place, found in enumerate((reference, *rounds)):
        events = monitor.observe(
            [replace(seen, stream=stream, source=reference[0].source) for seen in found], 120 * place
        )
        labels += [event.label for event in events if event.level == "notice"]
        reading = monitor.read(120 * place)
        assert not (reading.faults or reading.rejected)
        for name, score in reading.streams[0].scores.items() if place else ():
            scores[name] = max(score, scores.get(name, 0.0))
    return {"scores": scores, "labels": labels, "rounds": len(rounds)}


def date_on(day: int, form: str) -> str:
    return (NEW_YEAR + timedelta(days=day, minutes=37 * day % 1440)).strftime(form)


def year_of_dates(model: LoadedModel, form: str, like: Round, days: Iterable[int]) -> Iterator[Round]:
    """Yields a round for each day. Its chats are that day's, as tokenised, and have their states turned upside down.

    So no model is run, and no model's states could move further with the date.
    """
    marker, chats = PromptMarker(model.tokenizer), {name: Request(text) for name, text in CANARY_PROMPTS.items()}
    chats |= TURN_PROMPTS
    for day in days:
        runner = faults.dated(date_on(day, form))(model)
        found = []
        for seen in like:
            if seen.canary in chats:
                tokens = runner.tokenize(Canary(seen.canary, chats[seen.canary], ""))
                sign = -1 if day and marker.is_dated(tokens) else 1
                seen = replace(
                    seen, states=sign * seen.states, marks=marker.wording(tokens), dated=marker.is_dated(tokens)
                )
            found.append(seen)
        yield found
