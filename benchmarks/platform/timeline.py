"""Real questions in their real order: what they raise by themselves, and how soon a topic that grows in them alerts."""

from __future__ import annotations

import math
import random
import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from statistics import median
from typing import Any

from benchmarks.detection.attacks import injected
from benchmarks.detection.prompt_sets import read_corpus
from benchmarks.detection.recordings import Recordings
from benchmarks.detection.remembering import remembering_baseline
from benchmarks.platform.watching import Watch
from latentwatch.baseline.baseline import Baseline
from latentwatch.observation import Observation

SIZE = 3000  # of the baseline, and of a ramp
PEAK = 0.15
THINNED = 0.005  # a theme's share of the baseline
RUNS = 3
DESIGN_RAMPS = ("banking", "home", "work", "transit")
HELD_OUT_RAMPS = ("credit_cards", "kitchen_and_dining", "auto_and_commute", "utility", "travel", "luggage")
THEMES = {"transit": r"\b(transit|layover)", "luggage": r"\b(luggage|baggage|bags?\b)"}
WORDS = 8  # that are given for an incident
LEAST_COUNT = 3  # of its requests hold each of them


class Timeline:
    def __init__(self, recordings: Recordings) -> None:
        rows = read_corpus(recordings.corpora, "travel_timeline")
        self._recordings = recordings
        self._requests = [
            replace(seen, time=float(row["time"]))
            for seen, row in zip(recordings["travel_timeline"], rows, strict=False)
        ]
        self._texts = {seen.request_id: row["prompt"].lower() for seen, row in zip(self._requests, rows, strict=False)}
        self._usual = Counter(word for text in self._texts.values() for word in _words(text))
        self._baseline = remembering_baseline(lambda: self._requests[:SIZE])
        times = [seen.time for seen in self._requests[SIZE:]]
        self._clocks = {"real": times, "1 a second": [times[0] + step for step in range(len(times))]}

    def __len__(self) -> int:
        return len(self._requests) - SIZE

    def incidents(self) -> dict[str, list[dict[str, Any]]]:
        """At each clock, all that the questions after the baseline raise."""
        found = {}
        for clock, times in self._clocks.items():
            watch = Watch(self._baseline)
            watch.play(zip(self._requests[SIZE:], times, strict=True), batch=128)
            found[clock] = [
                incident.summary()
                | {
                    "date": f"{datetime.fromtimestamp(self._requests[SIZE + incident.began].time, UTC):%Y-%m-%d}",
                    "share": incident.explanation and incident.explanation.share,
                    "ids": len(incident.all_ids),
                    "words": self._telling_words(incident.all_ids),
                }
                for incident in watch.incidents
            ]
        return found

    def ramp(self, name: str, seed: int) -> dict[str, Any]:
        if name in THEMES:
            baseline, healthy, topic = self._without(THEMES[name])
        else:
            baseline, healthy, topic = (
                self._baseline,
                self._requests[SIZE : 2 * SIZE],
                self._recordings[f"clinc_{name}"],
            )
        found: dict[str, Any] = {"held_out": name in HELD_OUT_RAMPS}
        for clock, times in self._clocks.items():
            runs = [_ramp(baseline, healthy, times, topic, seed * RUNS + run) for run in range(RUNS)]
            shares = [share for share, _ in runs]
            found[clock] = {
                "shares_at_alert": [share if share < math.inf else None for share in sorted(shares)],
                "right_ids": median([right for share, right in runs if share < math.inf] or [0.0]),
            }
        return found

    def _without(self, theme: str) -> tuple[Baseline, list[Observation], list[Observation]]:
        """A baseline with little of the theme, the next questions that have none of it, and the theme's other ones."""
        themed = [seen for seen in self._requests if re.search(theme, self._texts[seen.request_id])]
        early = set(themed) & set(self._requests[:SIZE])
        kept = set(random.Random(0).sample([seen for seen in themed if seen in early], round(THINNED * SIZE)))
        removed = set(themed) - kept
        baseline = remembering_baseline(lambda: [seen for seen in self._requests[:SIZE] if seen not in removed])
        healthy = [seen for seen in self._requests[SIZE:] if seen not in removed][:SIZE]
        return baseline, healthy, [seen for seen in themed if seen in removed]

    def _telling_words(self, ids: Collection[str]) -> list[str]:
        """Those that are most over-represented among these requests, each with how many of them hold it."""
        counts = Counter(word for request in sorted(ids) for word in _words(self._texts[request]))

        def surprise(word: str) -> float:
            return counts[word] * math.log(counts[word] * len(self._texts) / (self._usual[word] * len(ids)))

        words = [word for word, count in counts.items() if count >= LEAST_COUNT and surprise(word) > count]
        return [f"{word} {counts[word]}" for word in sorted(words, key=surprise, reverse=True)[:WORDS]]


def _ramp(
    baseline: Baseline, healthy: Sequence[Observation], times: Sequence[float], topic: Sequence[Observation], seed: int
) -> tuple[float, float]:
    """The topic's share at the first alert that is about it, and how many of that alert's ids are the topic's."""
    watch, ids = Watch(baseline), {seen.request_id for seen in topic}
    watch.play(injected(zip(healthy, times, strict=False), topic, lambda step: PEAK * step / SIZE, seed))
    alerts = [
        (
            PEAK * incident.alerted / SIZE,
            sum(request in ids for request in incident.alert_ids) / len(incident.alert_ids),
        )
        for incident in watch.incidents
        if incident.alerted is not None and incident.alert_ids
    ]
    return min((alert for alert in alerts if alert[1] >= 0.5), default=(math.inf, 0.0))


def _words(text: str) -> list[str]:
    return sorted(set(re.findall(r"[a-z]{2,}", text)))
