"""From benchmarks/results/ to this benchmark's tables in docs/figures.md, and their plot."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from statistics import geometric_mean
from typing import Any

from benchmarks.detection.scenarios import DESIGN_SHIFTS, NINE_SHIFTS
from benchmarks.detection.speed import HEADLINE, PATIENCE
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
    header = ("Model", "Baseline", "Shifts", OURS, PEER, "Times sooner", f"Cases where {PEER} is sooner")
    lengths = [race["run_lengths"][who] for races in models.values() for race in races for who in (OURS, PEER)]
    return [
        "### One app against alibi-detect",
        f"Figures are geometric means of the median requests to a notice, with the shift at {HEADLINE:.0%} of the "
        f"traffic. The last column counts every shift at every share that was run. Run lengths were {min(lengths):,.0f}"
        f" to {max(lengths):,.0f}, so a delay over 300, as is usual at 2%, is close to what a false alarm would give.",
        table(header, _summary({model: _delays(races) for model, races in models.items()})),
        "![Delay for each shift](delays.png)",
        *_controls(_delays(next(iter(models.values())))),
    ]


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
            groups = {"{}": list(shifts), "{} †": [name for name in shifts if name not in DESIGN_SHIFTS]}
            for label, names in groups.items() if len(shifts) > len(NINE_SHIFTS) else [("{} †", list(shifts))]:
                ours, peer = (_mean([shifts[name] for name in names], who) for who in (OURS, PEER))
                lost = [shifts[name][PEER][at] < delay for name in names for at, delay in shifts[name][OURS].items()]
                cells = f"{ours:.1f}", f"{peer:.1f}", f"{peer / ours:.1f}", f"{sum(lost)} of {len(lost)}"
                yield model, baseline, label.format(len(names)), *cells


def _controls(baselines: Delays) -> list[str]:
    def row(baseline: str) -> list[str]:
        return [baseline, *(f"{_mean(baselines[baseline].values(), name):.1f}" for name in names)]

    first = next(shift for shifts in baselines.values() for shift in shifts.values())
    names = [name for name in first if name not in (OURS, PEER)]
    return [
        f"The controls, on all the first model's shifts and with a miss as {PATIENCE + 1}, are latentwatch's detector "
        "on embeddings, the prompt's length, the three figures of a profile, and a classifier that was told the shift.",
        table(("Baseline", *names), map(row, baselines)),
    ]


def _mean(shifts: Iterable[dict[str, dict[str, float]]], detector: str) -> float:
    return geometric_mean(shift[detector][str(HEADLINE)] for shift in shifts)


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
