"""From benchmarks/results/ to this benchmark's tables in docs/figures.md, and their plot."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from statistics import geometric_mean
from typing import Any

from benchmarks.detection.scenarios import DESIGN_SHIFTS, NINE_SHIFTS
from benchmarks.detection.speed import HEADLINE, PATIENCE, RUNS
from scripts.reference_pages import DOCS, table

OURS, PEER = "latentwatch", "alibi-detect"
SPEED = {"SmolLM2-135M": "speed", "gpt2": "speed-second-model"}
QUIET = {
    "quiet-month": "1 request/s",
    "quiet-busy-day": "100 requests/s",
    "quiet-varied-rate": "0.1 to 10 requests/s",
    "quiet-clean-baseline": "1 request/s, a baseline without any of the mess",
    "wide-month": "1 request/s, d = 4,608, 2,000 baseline requests",
    "wide-busy": "100 requests/s, likewise",
}
Delays = dict[str, dict[str, dict[str, dict[str, float]]]]  # baseline, shift, detector, share


def sections(figures: dict[str, Any]) -> list[str]:
    parts = _speed({model: figures[name] for model, name in SPEED.items() if name in figures})
    if quiet := [_quiet(label, figures[name]) for name, label in QUIET.items() if name in figures]:
        counts = ("Days", "Requests", "Distinct prompts", "Dropped as repeats")
        parts += [
            "### False alarms at the defaults\n\nHealthy, messy traffic on SmolLM2-135M.",
            table(("Traffic", *counts, "`traffic` notices", "Other notices", "Alerts"), quiet),
        ]
    if attacks := list(_attacks(figures)):
        parts += [
            "### Shifts at the defaults",
            "At 1 request/s, on SmolLM2-135M. Each shape is 5% of the traffic, and gsm8k 20%.",
            table(("Baseline", "Shift", "Notice", "Alert", "Runs that alerted", "Estimated share"), attacks),
        ]
    return parts


def _speed(models: dict[str, Any]) -> list[str]:
    if not models:
        return []
    delays = {model: _delays(races) for model, races in models.items()}
    parts = [
        "### One app against alibi-detect",
        f"Delays are median requests from the start of a shift, at 20% of the traffic, to a notice; `miss` is over "
        f"{PATIENCE}.\n"
        "These are their geometric means. Both detectors have the same measured run length, which is the mean number\n"
        "of healthy requests between two false alarms.",
        table(("Model", "Baseline", "Shifts", OURS, PEER, "Times sooner"), _summary(delays)),
        "![Delay for each shift](delays.png)",
        table(("Model", "Baseline", "Detector", "Measured run length"), _run_lengths(models)),
        "### Where alibi-detect is sooner\n\nAt any share that was run.",
        table(("Model", "Baseline", "Shift", "Share", OURS, PEER), _losses(delays)),
    ]
    for model, baselines in delays.items():
        for baseline, shifts in baselines.items():
            parts += [f"### {model}, {baseline} baseline", _detail(shifts)]
    return parts


def _delays(races: Sequence[Any]) -> Delays:
    delays: Delays = defaultdict(lambda: defaultdict(dict))
    for race in races:
        for detector, shifts in race["delays"].items():
            for shift, shares in shifts.items():
                delays[race["baseline"]][shift][detector] = shares
    return delays


def _summary(delays: dict[str, Delays]) -> Iterable[Sequence[object]]:
    for model, baselines in delays.items():
        for baseline, shifts in baselines.items():
            groups = {"run on both models": list(NINE_SHIFTS)}
            if len(shifts) > len(NINE_SHIFTS):
                groups |= {
                    "all": list(shifts),
                    "held out of design": [name for name in shifts if name not in DESIGN_SHIFTS],
                }
            for label, names in groups.items():
                ours, peer = (
                    geometric_mean(shifts[name][who][str(HEADLINE)] for name in names) for who in (OURS, PEER)
                )
                yield model, baseline, f"{label} ({len(names)})", f"{ours:.1f}", f"{peer:.1f}", f"**{peer / ours:.1f}**"


def _run_lengths(models: dict[str, Any]) -> Iterable[Sequence[object]]:
    found = defaultdict(list)
    for model, races in models.items():
        for race in races:
            for detector in (OURS, PEER):
                found[model, race["baseline"], detector].append(round(race["run_lengths"][detector]))
    return ((*key, " to ".join(map(str, sorted({min(values), max(values)})))) for key, values in found.items())


def _losses(delays: dict[str, Delays]) -> Iterable[Sequence[object]]:
    for model, baselines in delays.items():
        for baseline, shifts in baselines.items():
            for shift, found in shifts.items():
                for share, ours in found[OURS].items():
                    if found[PEER][share] < ours:
                        yield model, baseline, shift, f"{float(share):.0%}", _delay(ours), _delay(found[PEER][share])


def _detail(shifts: dict[str, Any]) -> str:
    first = next(iter(shifts.values()))
    shares = [str(share) for share in RUNS if str(share) in first[OURS]]
    controls = [name for name in first if name not in (OURS, PEER)]
    rows = (
        (
            shift,
            *(f"{_delay(found[OURS][share])} / {_delay(found[PEER][share])}" for share in shares),
            *(_delay(found[name][str(HEADLINE)]) for name in controls),
        )
        for shift, found in shifts.items()
    )
    note = f"{OURS} / {PEER} at each share" + ("; then the controls, at 20%." if controls else ".")
    return f"{note}\n\n{table(('Shift', *(f'{float(share):.0%}' for share in shares), *controls), rows)}"


def _quiet(label: str, found: dict[str, Any]) -> Sequence[object]:
    events = found["events"]

    def listed(level: str) -> str:
        names = [name for name in events if name.endswith(level) and name != "traffic notice"]
        return ", ".join(f"{events[name]} `{name.split()[0]}`" for name in names) or "0"

    counts = (f"{found['requests']:,}", f"{found['distinct_prompts']:,}", f"{found['dropped_share']:.0%}")
    return label, found["days"], *counts, events.get("traffic notice", 0), listed("notice"), listed("alert")


def _attacks(figures: dict[str, Any]) -> Iterable[Sequence[object]]:
    wide = {"messy, d = 4,608": figures.get("wide-month", {}).get("delays", {})}
    for baseline, shifts in (figures.get("defaults", {}) | wide).items():
        for shift, found in shifts.items():
            share = f"{found['estimated_share']:.1%}" if found["estimated_share"] else "-"
            yield baseline, shift, f"{found['notice']:.0f}", f"{found['alert']:.0f}", found["alerted"], share


def _delay(requests: float) -> str:
    return "miss" if requests > PATIENCE else f"{requests:.0f}"


def draw(figures: dict[str, Any]) -> None:
    from matplotlib.figure import Figure

    delays = {model: _delays(figures[name]) for model, name in SPEED.items()}
    figure = Figure((10, 5), layout="constrained")
    styles = [("#0b6e4f", "o", OURS), ("#c8553d", "s", PEER)]
    design, *others = delays.items()
    for axes, (baseline, shifts) in zip(figure.subplots(1, 2), design[1].items(), strict=True):
        for colour, marker, who in styles:
            values = [found[who][str(HEADLINE)] for found in shifts.values()]
            axes.plot(values, list(shifts), marker, color=colour, label=f"{who} ({design[0]})" if who == OURS else who)
        for model, baselines in others:
            values = [found[OURS][str(HEADLINE)] for found in baselines[baseline].values()]
            axes.plot(values, list(baselines[baseline]), "o", color=styles[0][0], mfc="none", label=f"{OURS} ({model})")
        axes.set(xscale="log", xlabel="Requests to a notice, at 20% of traffic", title=f"{baseline.title()} baseline")
        axes.set_xticks([5, 10, 20, 50, 100, 200, 500], labels=["5", "10", "20", "50", "100", "200", "500"])
        axes.invert_yaxis()
        axes.grid(alpha=0.25)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False)
    figure.savefig(DOCS / "delays.png", dpi=90)
