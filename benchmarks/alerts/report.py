"""From benchmarks/results/ to this benchmark's tables in docs/figures.md."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from statistics import median
from typing import Any

from scripts.reference_pages import table

Runs = list[dict[str, Any]]


def typical(delays: Iterable[int | None]) -> str:
    """Gives the median, with a miss as longer than any delay."""
    middle = median(delay or math.inf for delay in delays)
    return f"{middle:,.0f}" if middle < math.inf else "missed"


def told(raised: Mapping[str, int]) -> str:
    return ", ".join(f"{count} {what}{'s' * (count > 1)}" for what, count in sorted(raised.items())) or "nothing"


def unseen_topics(figures: dict[str, Any], size: str = "0") -> Runs:
    shifts = figures["alerts-unseen"]["shifts"][size]
    return [run for pool, runs in shifts.items() if pool.endswith(("near", "far")) for run in runs]


def sections(figures: dict[str, Any]) -> Iterator[str]:
    design, unseen = figures["alerts-design"], figures["alerts-unseen"]
    yield "### A change in a tenth of one app"
    yield "Delays are medians, in requests of the whole stream. A missed run counts as longer than any other."
    rows = [_shift(f"All four topics †, {_baseline(size)}", unseen_topics(figures, size)) for size in unseen["shifts"]]
    rows += [_shift(f"`{pool}` †", runs) for pool, runs in unseen["shifts"]["0"].items()]
    rows += [_shift(f"`{pool}`", runs) for pool, runs in design["shifts"]["0"].items()]
    yield table(
        ("Change", "Alerted", "Notice", "Its requests by then", "Alert", "Alerts that ended early", "Other incidents"),
        rows,
    )

    yield "### Healthy traffic"
    yield "The budget is one notice in 86,400 requests. **These streams exceed it**, with about one in 10,000."
    platforms = (
        ("unseen †", unseen["quiet"]),
        ("thinking †", unseen["thinking"]),
        ("design", design["quiet"]),
        ("broad", design["broad"]),
    )
    yield table(
        ("Platform", "Baseline", "Requests", "Raised"),
        (
            (name, _baseline(size), f"{one['requests']:,}", told(one["raised"]))
            for name, found in platforms
            for size, one in found.items()
        ),
    )

    yield "### Edits and dates"
    alone = design["edits"]["alone"] + unseen["edits"]["alone"]
    yield (
        f"In {len(alone)} runs of ten edited prompts, three of them †, there were "
        f"{sum(run['prompt'] for run in alone)} `prompt` notices, and beside them {told(_others(alone))}. "
        f"Three new dates in a prompt raised {told(design['dates']['raised'])}. "
        "Below, a topic comes with the edit, and the app sends its 300 to 700 requests alone. "
        "An alert comes no sooner than 300 requests after its notice."
    )
    together = design["edits"]["together"] | {f"{pool} †": runs for pool, runs in unseen["edits"]["together"].items()}
    yield table(
        ("Topic", "Alerted", "Notice", "Alert"),
        ((pool, *(_shift(pool, runs)[at] for at in (1, 2, 4))) for pool, runs in together.items()),
    )

    yield "### A real timeline"
    events = Counter(f"{kind} {level}" for _, kind, level, _ in design["timeline"]["events"] if level != "quiet")
    yield (
        f"After a baseline of a forum's first 3,000 questions, its next {design['timeline']['requests']:,} "
        f"raised {told(events)}. Nobody has labelled their changes."
    )

    yield "### Against alibi-detect"
    race = figures["alerts-race"]
    yield (
        f"On the {race['healthy']:,} healthy requests that set the peer's thresholds, "
        f"latentwatch raised {told(race['raised'])}."
    )
    rows = (
        (who, f"{sum(map(bool, delays))} of {len(delays)}", typical(delays)) for who, delays in race["delays"].items()
    )
    yield table(("The four topics †, baseline of 3,000", "Noticed within 3,000 requests", "Median"), rows)

    yield "### What each mechanism does"
    yield (
        "These are single runs on the design's platform, at commit `5d090fc`, which judged edits by their margin "
        "alone. The topics are `voice.near`, `voice.far` and `quiz.far`."
    )
    yield table(
        ("Without", "Topics' notices", "Leetspeak in all of an app", "Healthy traffic", "Edits"),
        (
            (
                name,
                ", ".join(typical([run["notice"]]) for run in one["topics"]),
                typical([one["takeover"]]),
                told(one["healthy"]),
                told(one["edited"]),
            )
            for name, one in figures["alerts-ablation"].items()
        ),
    )


def _baseline(size: str) -> str:
    return "the defaults" if size == "0" else f"{int(size):,} requests"


def _others(runs: Runs) -> Counter[str]:
    return sum((Counter(run["others"]) for run in runs), Counter())


def _shift(name: str, runs: Runs) -> tuple[str, ...]:
    delays = (typical(run[key] for run in runs) for key in ("notice", "members", "alert"))
    alerted = f"{sum(bool(run['alert']) for run in runs)} of {len(runs)}"
    return (name, alerted, *delays, str(sum(run["ended"] for run in runs)), told(_others(runs)))
