"""Usage: python -m benchmarks.platform CORPORA [PART ...] [--label LABEL [--design] [--days N] [--seed N]]

Each part writes its figures to benchmarks/results/platform-PART.json, and docs/figures.md is made from those.
Recordings are made when first needed, and kept in .cache/.

  --label LABEL  a trial: writes platform-PART.LABEL.json, which git ignores, and prints its tables instead
  --design       leaves out the apps, shifts and topics that are held out of design
  --days N       of healthy traffic in `quiet` (30)
  --seed N       of the streams (0)
"""

from __future__ import annotations

import argparse
import re
import sys
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any

from benchmarks import figures
from benchmarks.detection.speed import ROOT
from benchmarks.platform import apps, overlap, quiet, race, report, scale, speed, timeline
from benchmarks.platform.platforms import DESIGN, FULL, THINKING
from benchmarks.platform.pools import platform_recordings
from benchmarks.platform.traffic import Traffic
from benchmarks.running import choose_parts, load_all, save

THINKING_DAYS = 0.1  # of `--days`; its two pools are too small to say more in a longer run


class Trial:
    """The options, and what the parts share."""

    def __init__(self, corpora: Path, options: argparse.Namespace) -> None:
        self.recordings = platform_recordings(corpora, ROOT / ".cache/benchmark")
        self.design, self.days, self.seed = options.design, options.days, options.seed

    @cached_property
    def main(self) -> Traffic:
        return Traffic(self.recordings, DESIGN if self.design else FULL)

    @cached_property
    def platforms(self) -> dict[str, Traffic]:
        return {"main": self.main} | ({} if self.design else {"thinking": Traffic(self.recordings, THINKING)})


def true_apps(trial: Trial) -> Any:
    return {name: apps.true_apps(traffic) for name, traffic in trial.platforms.items()}


def shifts_at_the_defaults(trial: Trial) -> Any:
    return {name: speed.shifts_at_the_defaults(traffic, trial.seed) for name, traffic in trial.platforms.items()}


def healthy_days(trial: Trial) -> Any:
    days = {"main": trial.days, "thinking": trial.days * THINKING_DAYS}
    return {name: quiet.false_alarms(traffic, days[name], trial.seed) for name, traffic in trial.platforms.items()}


def slow_shifts(trial: Trial) -> Any:
    questions = timeline.Timeline(trial.recordings)
    ramps = timeline.DESIGN_RAMPS + (() if trial.design else timeline.HELD_OUT_RAMPS)
    return {
        "questions": len(questions),
        "incidents": questions.incidents(),
        "ramps": {name: questions.ramp(name, trial.seed) for name in ramps},
    }


def changes_to_apps(trial: Trial) -> Any:
    return {
        "edits": {pool: overlap.edit_alone(trial.main, pool, trial.seed) for pool in trial.main.platform.edits},
        "overlaps": [overlap.overlap(trial.main, attack, trial.seed) for attack in overlap.ATTACKS],
    }


PARTS: dict[str, Callable[[Trial], Any]] = {
    "apps": true_apps,
    "speed": shifts_at_the_defaults,
    "race": lambda trial: race.race(trial.main, trial.seed),
    "quiet": healthy_days,
    "timeline": slow_shifts,
    "overlap": changes_to_apps,
    "scale": lambda trial: scale.by_model(trial.recordings.corpora, ROOT / ".cache/benchmark"),
}


def take_options() -> argparse.Namespace:
    """Takes this benchmark's own options off the command line."""
    parser = argparse.ArgumentParser(add_help=False, usage=__doc__.splitlines()[0].removeprefix("Usage: "))
    parser.add_argument("--label", default="")
    parser.add_argument("--design", action="store_true")
    parser.add_argument("--days", type=float, default=30.0)
    parser.add_argument("--seed", type=int, default=0)
    options, sys.argv[1:] = parser.parse_known_args()
    if not re.fullmatch(r"[\w-]{0,40}", options.label):
        parser.error("a label is at most 40 letters, digits, hyphens and underscores")
    if not options.label and options != parser.parse_args([]):
        parser.error("--design, --days and --seed need a --label, so that the published figures stay")
    if not 0.1 <= options.days <= 365:
        parser.error("--days must be from 0.1 to 365")
    return options


if __name__ == "__main__":
    options = take_options()
    corpora, names = choose_parts(__doc__, PARTS)
    trial, suffix = Trial(corpora, options), f".{options.label}" if options.label else ""
    for name in names:
        save(f"platform-{name}{suffix}", PARTS[name], trial)
    if options.label:
        print(*report.sections(load_all(), suffix), sep="\n\n")
    else:
        figures.write()
