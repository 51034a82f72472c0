"""From benchmarks/results/ to this benchmark's tables in docs/figures.md."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from statistics import geometric_mean
from typing import Any

from benchmarks.platform import overlap, scale
from benchmarks.platform.platforms import is_held_out
from benchmarks.platform.speed import PATIENCE, RUNS, SHARE
from scripts.reference_pages import table


def sections(results: dict[str, Any], suffix: str = "") -> Iterator[str]:
    for name, section in SECTIONS.items():
        found = results.get(f"platform-{name}{suffix}")
        yield from section(found) if found else [f"**Not measured:** the part `{name}`."]


def _apps(platforms: dict[str, Any]) -> Iterator[str]:
    yield "### Requests given their true app"
    yield " ".join(
        f"The {name} platform has {found['true_apps']} apps, and {found['found_apps']} were found."
        for name, found in platforms.items()
    )
    pools = {name: pool for found in platforms.values() for name, pool in found["pools"].items()}
    groups = {
        "All": list(pools.values()),
        "Attacks": [pool for pool in pools.values() if pool["attack"]],
        "Held out": [pool for pool in pools.values() if pool["held_out"]],
    } | {_marked(name, pool["held_out"]): [pool] for name, pool in pools.items() if pool["wrong"]}
    rows = []
    for name, group in groups.items():
        if requests := sum(pool["requests"] for pool in group):
            rows.append((name, f"{requests:,}", f"{sum(pool['right'] for pool in group) / requests:.2%}"))
    yield table(("Requests", "Number", "Right"), rows)
    yield "A pool has a row of its own only if some of its requests went wrong."


def _speed(platforms: dict[str, Any]) -> Iterator[str]:
    yield "### Shifts inside one app"
    yield (
        f"Each is {SHARE:.0%} of all the traffic, at the default settings. Notice and alert are median requests, of "
        f"all apps, from the onset. The other columns count runs, of {RUNS}."
    )
    shifts = {name: shift for found in platforms.values() for name, shift in found.items()}
    counts = ("missed", "right_app", "right_ids", "alerted")
    rows = [
        (_marked(name, found["held_out"]), _delay(found["notice"]), _delay(found["alert"]), *map(found.get, counts))
        for name, found in shifts.items()
    ]
    means = _means({name: found["notice"] for name, found in platforms["main"].items()})
    rows += [(f"{name}, main platform", mean, *[""] * 5) for name, mean in means.items()]
    yield table(("Shift", "Notice", "Alert", "Missed", "Right app", "Mostly right ids", "Alerted"), rows)


def _race(detectors: dict[str, Any]) -> Iterator[str]:
    yield "### Ten apps against alibi-detect"
    yield f"Median requests to a notice. A miss counts as {PATIENCE + 1:,} in the means."
    columns = [found["delays"] for found in detectors.values()]
    means = [_means(column) for column in columns]
    rows = [
        *((_marked(name, is_held_out(name)), *(_delay(column[name]) for column in columns)) for name in columns[0]),
        *((name, *(mean[name] for mean in means)) for name in means[0]),
        ("Measured run length", *(f"{found['run_length']:,.0f}" for found in detectors.values())),
    ]
    yield table(("Shift", *detectors), rows)


def _quiet(platforms: dict[str, Any]) -> Iterator[str]:
    yield "### Healthy days"
    yield table(
        ("Platform", "Days", "Requests", "Dropped as repeats", "Notices", "Budget", "Alerts"),
        (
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
        ),
    )
    rows = [
        (name, f"`{row['kind']}`", row["app"] or "-", row["notices"], row["alerts"])
        for name, found in platforms.items()
        for row in found["incidents"]
    ]
    if rows:
        yield table(("Platform", "Kind", "App", "Notices", "Alerts"), rows)


def _timeline(found: dict[str, Any]) -> Iterator[str]:
    yield "### A real timeline"
    yield (
        f"These are all the incidents that the {found['questions']:,} questions after the baseline raise, with no "
        "change planted. Notice, alert and end are counted in questions."
    )
    rows = [
        (clock, row["date"], *_moments(row), _percent(row["share"]), row["ids"], ", ".join(row["words"]) or "-")
        for clock, incidents in found["incidents"].items()
        for row in incidents
    ]
    header = ("Clock", "Date", "Kind", "Notice", "Alert", "End", "Share", "Ids", "Words, and the ids that hold each")
    yield table(header, rows) if rows else "They raise nothing."
    yield "A topic grows from 0 to 15%. For each run, its share when it alerted:"
    clocks = list(found["incidents"])
    yield table(
        ("Topic", *(f"Clock: {clock}" for clock in clocks)),
        (
            (
                _marked(name, ramp["held_out"]),
                *(", ".join(_percent(share, "miss") for share in ramp[clock]["shares_at_alert"]) for clock in clocks),
            )
            for name, ramp in found["ramps"].items()
        ),
    )


def _overlap(found: dict[str, Any]) -> Iterator[str]:
    yield f"### An edited prompt\n\nThe edit comes at request {overlap.EDITED:,}. All that is raised:"
    rows = [
        (_marked(pool, edit["held_out"]), *row)
        for pool, edit in found["edits"].items()
        for row in [(row["app"] or "-", *_moments(row)) for row in edit["incidents"]] or [("-",) * 5]
    ]
    yield table(("Edit", "App", "Kind", "Notice", "Alert", "End"), rows)
    yield f"### Three changes at once\n\nThe open incidents at request {overlap.ACCEPTED:,}:"
    rows = [
        (
            f"`{run['attack']}`",
            cause,
            row["incidents"],
            f"`{row['kind']}`" if row["incidents"] else "-",
            *(_percent(row.get(name)) for name in ("right_ids", "share", "true_share")),
        )
        for run in found["overlaps"]
        for cause, row in run["causes"].items()
    ]
    yield table(("Base64 is", "Change", "Incidents", "Kind", "Right ids", "Share", "True share"), rows)
    yield "The edit and the new app are then accepted. The base64 goes on, stops and returns. Times are in requests."
    columns = {
        "open": "Open before",
        "stays_open": "It stays open",
        "ends_after": "Ends after",
        "found_again_after": "Found again after",
        "alerts_again": "Alerts again",
        "accepted_are_back": "Accepted ones raised again",
    }
    rows = [(f"`{run['attack']}`", *(_cell(run.get(name)) for name in columns)) for run in found["overlaps"]]
    yield table(("Base64 is", *columns.values()), rows)


def _means(delays: dict[str, float]) -> dict[str, str]:
    groups = {"Geometric mean": delays, "Geometric mean of †": [name for name in delays if is_held_out(name)]}
    return {title: f"{geometric_mean(map(delays.get, names)):,.0f}" for title, names in groups.items() if names}


def _moments(incident: dict[str, Any]) -> tuple[str, ...]:
    return f"`{incident['kind']}`", *(_cell(incident[name]) for name in ("began", "alerted", "ended"))


def _scale(models: dict[str, Any]) -> Iterator[str]:
    yield "### On a larger model"
    yield (
        f"Two apps, with {scale.BASELINE} baseline requests each, at the default settings and without signatures. "
        f"Among {2 * scale.HEALTHY} healthy requests come {scale.TOPICAL} of a new topic, or {scale.SHAPED} of an "
        "attack's shape. The figure is how many of those had come when a notice named their app and mostly their "
        f"ids. It is the median of {scale.RUNS} orders of the same requests, with the orders that had no notice in "
        "brackets."
    )

    def cell(found: dict[str, Any]) -> str:
        delay = "miss" if found["notice"] > found["requests"] else f"{found['notice']:.0f}"
        return delay + f" ({found['missed']})" * bool(found["missed"])

    rows = [(f"`{shift}`", *(cell(found["shifts"][shift]) for found in models.values())) for shift in scale.SHIFTS]
    delays = ([shift["notice"] for shift in found["shifts"].values()] for found in models.values())
    rows.append(("Geometric mean, with a miss as one more request", *(f"{geometric_mean(d):.1f}" for d in delays)))
    rows.append(("Notices in all the orders without a shift", *(found["false_notices"] for found in models.values())))
    yield table(("Shift", *(model.rpartition("/")[2] for model in models)), rows)


def _marked(name: str, held_out: bool) -> str:
    return f"`{name}`" + " †" * held_out


def _delay(requests: float) -> str:
    return "miss" if requests > PATIENCE else f"{requests:,.0f}"


def _percent(share: float | None, otherwise: str = "-") -> str:
    return otherwise if share is None else f"{share:.1%}"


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
