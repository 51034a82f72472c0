"""From benchmarks/results/ to this benchmark's tables in docs/figures.md."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from statistics import geometric_mean
from typing import Any

from benchmarks.platform import overlap, scale
from benchmarks.platform.platforms import is_held_out
from benchmarks.platform.speed import PATIENCE, RUNS, SHARE
from benchmarks.platform.timeline import THEMES
from scripts.reference_pages import table


def sections(results: dict[str, Any], suffix: str = "") -> Iterator[str]:
    for name, section in SECTIONS.items():
        found = results.get(f"platform-{name}{suffix}")
        yield from section(found) if found else [f"**Not measured:** the part `{name}`."]


def _apps(platforms: dict[str, Any]) -> Iterator[str]:
    yield "### Requests given their true app"
    true, found = (sum(platform[key] for platform in platforms.values()) for key in ("true_apps", "found_apps"))
    pools = [pool for platform in platforms.values() for pool in platform["pools"].values()]
    right, requests = (sum(pool[key] for pool in pools) for key in ("right", "requests"))
    held_out = sum(pool["requests"] for pool in pools if pool["held_out"])
    yield (
        f"The platforms have {true} apps, and {found} were found. Of {requests:,} healthy, shifted, edited and "
        f"attacking requests ({held_out:,} of them †), {right:,} got their true app, counted once on each platform."
    )


def _speed(platforms: dict[str, Any]) -> Iterator[str]:
    yield "### Shifts inside one app"
    yield (
        f"Each shift is {SHARE:.0%} of all the traffic, at the default settings, in {RUNS} runs of {PATIENCE:,} "
        "requests with a new monitor each. Notice and alert are median requests, of all apps, from the onset. Any "
        "`traffic` or `mix` notice counts, so the fourth column says how often it named mostly the shift's requests."
    )
    shifts = {name: shift for found in platforms.values() for name, shift in found.items()}
    rows = [
        (_marked(name, one["held_out"]), _delay(one["notice"]), _delay(one["alert"]), one["right_ids"], one["alerted"])
        for name, one in shifts.items()
    ]
    yield table(("Shift", "Notice", "Alert", "Runs with right ids", "Runs that alerted"), rows)
    means = _means({name: found["notice"] for name, found in platforms["main"].items()})
    yield (
        f"On the main platform, the notices' geometric mean is {' and '.join(f'{m} for {n}' for n, m in means.items())}"
        f". {sum(found['missed'] for found in shifts.values())} runs had no notice."
    )


def _race(detectors: dict[str, Any]) -> Iterator[str]:
    yield "### Ten apps against alibi-detect"
    yield (
        "The main platform's shifts come in streams without retries, bursts or cycles. Figures are geometric means "
        f"of the median requests to a notice, with a miss as {PATIENCE + 1:,}. *Pooled*, alibi-detect has one "
        "detector. *Told* the apps, it has one for each, with an equal part of the false alarms. Each run length "
        "rests on about 20 false notices, so it is known to about a quarter."
    )
    means = {name: _means(found["delays"]) for name, found in detectors.items()}
    rows = [(name, *means[name].values(), f"{found['run_length']:,.0f}") for name, found in detectors.items()]
    yield table(("Detector", *map(str.capitalize, next(iter(means.values()))), "Run length"), rows)


def _quiet(platforms: dict[str, Any]) -> Iterator[str]:
    yield "### Healthy days"
    yield (
        "The days replay pools of a few hundred prompts an app, so they test order, mix and rate, but not rare "
        "requests. Chance differences between a pool and its baseline last throughout: five recurring prompts cause "
        "nearly all of the thinking platform's notices."
    )
    rows = (
        (
            name,
            f"{found['days']:g}",
            f"{found['requests']:,}",
            f"{found['dropped_share']:.0%}",
            found["notices"],
            f"{found['days'] * found['budget_a_day']:g}",
            found["alerts"],
        )
        for name, found in platforms.items()
    )
    yield table(("Platform", "Days", "Requests", "Dropped as repeats", "Notices", "Budget", "Alerts"), rows)


def _timeline(found: dict[str, Any]) -> Iterator[str]:
    def ramps(clock: str, own: bool) -> str:
        chosen = (ramp for name, ramp in found["ramps"].items() if (name in THEMES) == own)
        runs = [share for ramp in chosen for share in ramp[clock]["shares_at_alert"]]
        shares = [share for share in runs if share is not None]
        return f"{len(shares)} of {len(runs)}" + (f", at {min(shares):.1%} to {max(shares):.1%}" if shares else "")

    yield "### A real timeline"
    yield (
        f"Travel questions come in their real order: a baseline of 3,000, and then {found['questions']:,} with no "
        "change planted. In further runs, a topic grows from 0 to 15% of 3,000 questions. It is a CLINC domain or a "
        "theme of the questions themselves. The last columns count the runs that alerted, with the topic's share then."
    )
    rows = (
        (clock, len(raised), sum(one["alerted"] is not None for one in raised), ramps(clock, False), ramps(clock, True))
        for clock, raised in found["incidents"].items()
    )
    yield table(("Clock", "Notices, nothing planted", "Alerts", "A CLINC domain", "A theme of their own"), rows)


def _overlap(found: dict[str, Any]) -> Iterator[str]:
    yield "### Edits, and three changes at once"
    raised = [row for edit in found["edits"].values() for row in edit["incidents"]]
    delays = [row["began"] - overlap.EDITED for row in raised if row["kind"] == "prompt"]
    yield (
        f"{len(found['edits'])} edited system prompts, one at a time, raised {len(delays)} `prompt` notices, after "
        f"{', '.join(map(str, delays))} requests. Those runs had {len(raised) - len(delays)} other notices and "
        f"{sum(row['alerted'] is not None for row in raised)} alerts."
    )
    causes = [row for run in found["overlaps"] for row in run["causes"].values()]
    yield (
        f"In {len(found['overlaps'])} more runs, an edit, a new app and base64 overlap. Of those {len(causes)} "
        f"changes, {sum(row['incidents'] == 1 for row in causes)} had exactly one open incident. The edit and the new "
        "app are then accepted, and the base64 goes on, stops and returns. Times are in requests."
    )
    columns = {
        "stays_open": "It stays open",
        "ends_after": "Ends after",
        "found_again_after": "Found again after",
        "alerts_again": "Alerts again",
        "accepted_are_back": "Accepted ones raised again",
    }
    rows = [(f"`{run['attack']}`", *(_cell(run.get(name)) for name in columns)) for run in found["overlaps"]]
    yield table(("Base64 is", *columns.values()), rows)


def _means(delays: dict[str, float]) -> dict[str, str]:
    groups = {"all shifts": delays, "those marked †": [name for name in delays if is_held_out(name)]}
    return {title: f"{geometric_mean(map(delays.get, names)):,.0f}" for title, names in groups.items() if names}


def _scale(models: dict[str, Any]) -> Iterator[str]:
    yield "### On a larger model"
    yield (
        f"Two apps have {scale.BASELINE} baseline requests each. Among {2 * scale.HEALTHY} healthy requests come "
        f"{scale.TOPICAL} of a new topic or {scale.SHAPED} of an attack's shape, in {scale.RUNS} orders. The delay "
        f"counts only those, up to a right notice, and is the geometric mean of {len(scale.SHIFTS)} shifts' medians. "
        "Nothing was tuned on the larger model."
    )
    rows = (
        (
            model.rpartition("/")[2],
            f"{geometric_mean(shift['notice'] for shift in found['shifts'].values()):.1f}",
            sum(shift["missed"] for shift in found["shifts"].values()),
            found["false_notices"],
        )
        for model, found in models.items()
    )
    yield table(("Model", "Delay", "Orders missed", "Notices without a shift"), rows)


def _marked(name: str, held_out: bool) -> str:
    return f"`{name}`" + " †" * held_out


def _delay(requests: float) -> str:
    return "miss" if requests > PATIENCE else f"{requests:,.0f}"


def _cell(value: int | None) -> str:
    return "-" if value is None else ("no", "yes")[value] if isinstance(value, bool) else f"{value:,}"


SECTIONS: dict[str, Callable[[Any], Iterator[str]]] = {
    "apps": _apps,
    "speed": _speed,
    "race": _race,
    "quiet": _quiet,
    "timeline": _timeline,
    "overlap": _overlap,
    "scale": _scale,
}
