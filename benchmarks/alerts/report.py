"""From benchmarks/results/ to this benchmark's tables in docs/figures.md."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain
from statistics import geometric_mean, median
from typing import Any

from scripts.reference_pages import table

MISS = 80  # requests of a change, which is more than nearly any run holds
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

    yield "### Blatant changes"
    yield "An app of the design sends alone. A cell gives the change's own requests up to the notice, in four runs."
    blatant = design["blatant"]
    yield table(
        ("Change", "In a tenth of the app", "In all of it"),
        (
            (f"`{pool}`", *(", ".join(typical([one]) for one in blatant[share][pool]) for share in ("tenth", "all")))
            for pool in blatant["tenth"]
        ),
    )

    yield "### Healthy traffic"
    platforms = (
        ("unseen †", unseen["quiet"]),
        ("thinking †", unseen["thinking"]),
        ("design", design["quiet"]),
        ("broad", design["broad"]),
    )
    streams = [one for _, found in platforms for one in found.values()]
    yield (
        f"The budget is one notice in 86,400 requests. These {sum(one['requests'] for one in streams):,} raised "
        f"{told(sum((Counter(one['raised']) for one in streams), Counter()))}. A platform's streams share their "
        "requests, in other orders and bursts."
    )
    yield table(
        ("Platform", "Baseline", "Requests", "Raised"),
        (
            (name, _baseline(size), f"{one['requests']:,}", told(one["raised"]))
            for name, found in platforms
            for size, one in found.items()
        ),
    )

    yield "### Messy days"
    yield (
        "These streams replay a few thousand prompts, with retries, probes, nights, batch jobs, a daily cycle and "
        "bursts of 20 to 100. Answers have up to 8 tokens. The baselines have about 3,000 and 440 requests."
    )
    yield table(
        ("Platform", "Days", "Requests", "Notices", "Alerts"),
        (
            (name, *(f"{figures['alerts-messy'][key][what]:,}" for what in ("days", "requests", "notices", "alerts")))
            for key, name in (("ten", "Ten apps"), ("thinking", "thinking †"))
        ),
    )

    yield "### Edits and dates"
    alone = design["edits"]["alone"] + unseen["edits"]["alone"]
    yield (
        f"In {len(alone)} runs of eleven edited prompts, three of them †, there were "
        f"{sum(run['prompt'] for run in alone)} `prompt` notices, and beside them {told(_others(alone))}. "
        f"Three new dates in a prompt raised {told(design['dates']['raised'])}. "
        "Below, a topic comes with the edit, and the app sends its 460 to 700 requests alone. "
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
    ablation = figures["alerts-ablation"]
    whole = ablation["nothing"]
    yield (
        "Apps of the design send alone. Topics and shapes take a tenth of one, and a cell gives the geometric mean of "
        f"their own requests up to the notice, over {len(_joined(whole['topics']))} and "
        f"{len(_joined(whole['shapes']))} runs; a miss counts as {MISS}. The bursts are four times as frequent as "
        f"above, in {whole['bursts']['requests']:,} healthy requests. The edits are 24 runs."
    )
    yield table(
        ("Without", "Topics", "Topics missed", "Shapes", "Bursts", "Edits"),
        (
            (
                name,
                _mean(one["topics"]),
                _joined(one["topics"]).count(None),
                _mean(one["shapes"]),
                told(one["bursts"]["raised"]),
                told(one["edits"]),
            )
            for name, one in ablation.items()
        ),
    )


def _joined(pools: Mapping[str, list[int | None]]) -> list[int | None]:
    return list(chain(*pools.values()))


def _mean(pools: Mapping[str, list[int | None]]) -> str:
    return f"{geometric_mean(members or MISS for members in _joined(pools)):.1f}"


def _baseline(size: str) -> str:
    return "the defaults" if size == "0" else f"{int(size):,} requests"


def _others(runs: Runs) -> Counter[str]:
    return sum((Counter(run["others"]) for run in runs), Counter())


def _shift(name: str, runs: Runs) -> tuple[str, ...]:
    delays = (typical(run[key] for run in runs) for key in ("notice", "members", "alert"))
    alerted = f"{sum(bool(run['alert']) for run in runs)} of {len(runs)}"
    return (name, alerted, *delays, str(sum(run["ended"] for run in runs)), told(_others(runs)))
