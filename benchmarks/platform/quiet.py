"""Notices and alerts on a platform's healthy traffic, at the default settings."""

from __future__ import annotations

from collections import Counter
from contextlib import AbstractContextManager, nullcontext
from typing import Any
from unittest.mock import patch

from benchmarks.platform.traffic import Traffic
from benchmarks.platform.watching import Watch, names_in
from latentwatch.settings import MonitorSettings
from latentwatch.util.clock import DAY


def _without_pooled_ranks() -> AbstractContextManager[Any]:
    """Where each app is judged by its own ranks, the stream's are only shown, and they would take 40% of the time."""
    return patch("latentwatch.signals.spectrum.SpectrumWindow.add", lambda *_: False)


def false_alarms(traffic: Traffic, days: float, seed: int, **options: Any) -> dict[str, Any]:
    """Every incident counts as a notice, and one that goes on to alert as an alert too."""
    watch = Watch(traffic.baseline, names_in(traffic.baseline, traffic.learned), **options)
    with _without_pooled_ranks() if getattr(traffic.baseline, "apps", ()) else nullcontext():
        watch.play(traffic.play(seed, end=days * DAY), batch=1024)
    (stream,) = watch.monitor.read(watch.now).streams
    notices = Counter((incident.kind, incident.app) for incident in watch.incidents)
    alerts = Counter((incident.kind, incident.app) for incident in watch.incidents if incident.alerted is not None)
    open_steps = sum((incident.ended or watch.steps) - incident.began for incident in watch.incidents)
    return {
        "days": days,
        "requests": watch.steps,
        "dropped_share": stream.repeats / stream.requests,
        "budget_a_day": MonitorSettings().false_notices_per_day,
        "notices": notices.total(),
        "alerts": alerts.total(),
        "mean_open": open_steps / watch.steps,
        "incidents": [
            {"kind": kind, "app": app, "notices": count, "alerts": alerts[kind, app]}
            for (kind, app), count in sorted(notices.items())
        ],
    }
