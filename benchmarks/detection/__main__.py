"""Usage: python -m benchmarks.detection CORPORA [PART ...]

Each part writes its figures to benchmarks/results/PART.json, and docs/figures.md is then made from those.
Recordings are made when first needed, and kept in .cache/.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cache
from typing import Any

from benchmarks import figures
from benchmarks.detection import report, scenarios, speed
from benchmarks.detection.attacks import attack, independent
from benchmarks.detection.messy import MessyTraffic
from benchmarks.detection.quiet import clean_baseline, false_alarms, messy_baseline
from benchmarks.detection.recordings import DESIGN_MODEL, SECOND_MODEL, Recordings
from benchmarks.detection.remembering import remembering_baseline
from benchmarks.detection.scenarios import ALL_SHIFTS, NINE_SHIFTS, SUBTLE_SHIFT
from benchmarks.detection.shapes import SHAPES
from benchmarks.running import choose_parts, load_all, save
from latentwatch.util.clock import DAY

Source = Callable[[str], Recordings]


def speed_on_the_design_model(source: Source) -> Any:
    recordings = source(DESIGN_MODEL)
    races = [scenarios.narrow(ALL_SHIFTS, recordings), *scenarios.broad((*ALL_SHIFTS, SUBTLE_SHIFT), recordings)]
    return [speed.race(recordings, scenario, list(speed.RUNS), with_controls=True) for scenario in races]


def speed_on_the_second_model(source: Source) -> Any:
    recordings = source(SECOND_MODEL)
    races = [scenarios.narrow(NINE_SHIFTS, recordings), *scenarios.broad(NINE_SHIFTS, recordings)]
    return [speed.race(recordings, scenario, [speed.HEADLINE], with_controls=False) for scenario in races]


def shifts_at_the_defaults(source: Source) -> Any:
    recordings = source(DESIGN_MODEL)
    messy = MessyTraffic(recordings.__getitem__, for_baseline=False)
    fields = {"messy": (messy_baseline(recordings.__getitem__), lambda _: messy.play(DAY, lambda _: 1.0))}
    for scenario in (scenarios.narrow((), recordings), *scenarios.broad(tuple(SHAPES), recordings)):
        learned, healthy = ([recordings[name][i] for name, i in part] for part in (scenario.baseline, scenario.healthy))
        fields[scenario.name] = remembering_baseline(learned.copy), independent(healthy)
    return {
        name: {shape: attack(*field, recordings[shape], 0.05) for shape in SHAPES} for name, field in fields.items()
    }


def quiet(days: float, rate: Callable[[float], float], clean: bool = False) -> Callable[[Source], Any]:
    def part(source: Source) -> Any:
        load = source(DESIGN_MODEL).__getitem__
        baseline = clean_baseline(load) if clean else messy_baseline(load)
        return false_alarms(baseline, MessyTraffic(load, for_baseline=False, everything=not clean), days, rate)

    return part


def wide(days: float, rate: float) -> Callable[[Source], Any]:
    """Eight real layers as one of width 4,608, and 2,000 baseline requests. The ranks are measured twice an hour."""

    def part(source: Source) -> Any:
        load = cache(source(DESIGN_MODEL).wide)
        baseline, traffic = messy_baseline(load, 2000), MessyTraffic(load, for_baseline=False)
        alarms = false_alarms(baseline, traffic, days, lambda _: rate, profile_interval=1800)
        shares = {"gsm8k": 0.2} | dict.fromkeys(SHAPES, 0.05) if rate == 1 else {}
        delays = {
            name: attack(baseline, lambda _: traffic.play(DAY, lambda _: 1.0), load(name), share)
            for name, share in shares.items()
        }
        return alarms | {"delays": delays}

    return part


PARTS: dict[str, Callable[[Source], Any]] = {
    "speed": speed_on_the_design_model,
    "speed-second-model": speed_on_the_second_model,
    "defaults": shifts_at_the_defaults,
    "quiet-month": quiet(30, lambda _: 1.0),
    "quiet-busy-day": quiet(1, lambda _: 100.0),
    "quiet-varied-rate": quiet(1, lambda time: 10 ** math.sin(2 * math.pi * time / DAY)),
    "quiet-clean-baseline": quiet(3, lambda _: 1.0, clean=True),
    "wide-month": wide(30, 1.0),
    "wide-busy": wide(1, 100.0),
}


if __name__ == "__main__":
    corpora, names = choose_parts(__doc__, PARTS)
    source = cache(lambda model: Recordings(model, corpora, speed.ROOT / ".cache/benchmark"))
    for name in names:
        save(name, PARTS[name], source)
    report.draw(load_all())
    figures.write()
