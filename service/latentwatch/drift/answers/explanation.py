"""Explains an incident of the kind `answers`."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace
from statistics import median
from typing import NamedTuple

from latentwatch.baseline.answers import ALL, Counts, symptom
from latentwatch.drift.answers.usual import UsualAnswers
from latentwatch.drift.explanation import Member, Tally
from latentwatch.incidents.incident import Explanation, Movement
from latentwatch.observation.answer import Answer
from latentwatch.util.formats import percent


class Hit(NamedTuple):
    """An answer that has a symptom."""

    serial: int  # among the stream's whole answers
    date: float
    app: str
    pod: str
    request_id: str
    answer: Answer


def explain(
    hits: Iterable[Hit], serial: int, name: str, counts: Mapping[str, Counts], usual: UsualAnswers, onset: float
) -> Explanation | None:
    """Explains a symptom in the apps of `counts`. The ids come from those in which it is usually rarest."""
    rates = {app: usual.share(app, name) for app in counts if usual.knows(app, name)}
    if not (own := [hit for hit in hits if hit.app in rates and hit.date >= onset]):
        return None
    tally = Tally(Member(hit.serial, hit.date, hit.pod, hit.request_id, -rates[hit.app]) for hit in own)
    answers = sum(counts[app][ALL] for app in rates)
    now = sum(counts[app].get(name, 0) for app in rates) / answers
    before = sum(rate * counts[app][ALL] for app, rate in rates.items()) / answers
    whose = "the app's answers" if len(counts) == 1 else "the answers"
    usually = percent(before) if before > (symptom(name).bound or 0.0) * 1.001 else "next to none"
    moved = [Movement("answers", "", "up", f"{percent(now)} of {whose}, where {usually} is usual"), _typical(own)]
    return replace(tally.explain(serial, f"have answers that {symptom(name).what}", moved), onset=onset)


def _typical(hits: list[Hit]) -> Movement:
    tokens, early, late, surprisal = (
        median(getattr(hit.answer, figure) for hit in hits)
        for figure in ("tokens", "early_entropy", "late_entropy", "surprisal")
    )
    entropies = f"entropy {early:.2f} nats early and {late:.2f} late"
    return Movement("typical_answer", "", "changed", f"{tokens:.0f} tokens, {entropies}, surprisal {surprisal:.2f}")
