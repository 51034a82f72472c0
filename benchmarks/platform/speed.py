"""Shifts inside one app, in messy traffic at the default settings: the first notice, its app, and the alert."""

from __future__ import annotations

from itertools import islice
from statistics import median
from typing import Any, NamedTuple

from benchmarks.detection.attacks import injected
from benchmarks.platform.platforms import is_held_out, true_app
from benchmarks.platform.traffic import HOUR, NIGHT, Traffic
from benchmarks.platform.watching import Watch, names_in, share_from

SHARE = 0.05  # of all the traffic
LEAD = 1024  # healthy requests before the shift
PATIENCE = 2560  # requests; a run that takes longer is a miss
RUNS = 7
KINDS = ("traffic", "mix")


class _Run(NamedTuple):
    notice: int
    alert: int
    right_app: bool
    right_ids: bool


def shifts_at_the_defaults(traffic: Traffic, seed: int) -> dict[str, Any]:
    names, found = names_in(traffic.baseline, traffic.learned), {}
    for shift in traffic.platform.shifts:
        runs = [_run(traffic, names, shift, run, seed * RUNS + run) for run in range(RUNS)]
        found[shift] = {
            "held_out": is_held_out(shift),
            "notice": median(run.notice for run in runs),
            "alert": median(run.alert for run in runs),
            "missed": sum(run.notice > PATIENCE for run in runs),
            "alerted": sum(run.alert <= PATIENCE for run in runs),
            "right_app": sum(run.right_app for run in runs),
            "right_ids": sum(run.right_ids for run in runs),
        }
    return found


def _run(traffic: Traffic, names: dict[str, str], shift: str, run: int, seed: int) -> _Run:
    """Each run starts at another hour of the daytime. It ends at the first alert."""
    healthy = islice(traffic.play(seed, NIGHT[1] + (1 + 2.5 * run) * HOUR), LEAD + PATIENCE)
    timed = injected(healthy, traffic.recordings[shift], lambda step: SHARE * (step >= LEAD), seed)
    watch, alerts = Watch(traffic.baseline, names), []
    while not alerts and (chunk := list(islice(timed, 512))):
        watch.play(chunk)
        incidents = [incident for incident in watch.incidents if incident.kind in KINDS]
        alerts = [incident.alerted for incident in incidents if (incident.alerted or 0) >= LEAD]
    first = next((incident for incident in incidents if incident.began >= LEAD), None)
    return _Run(
        notice=min([*alerts, first.began if first else LEAD + PATIENCE]) - LEAD + 1,
        alert=min(alerts, default=LEAD + PATIENCE) - LEAD + 1,
        right_app=bool(first and first.app == true_app(shift)),
        right_ids=bool(first and share_from(first.first_ids, [shift]) > 0.5),
    )
