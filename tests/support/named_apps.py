"""A monitor with two apps that their callers name, and made-up states."""

import random
from contextlib import contextmanager
from dataclasses import replace
from functools import cache

from latentwatch.baseline.file import save_baseline
from latentwatch.baseline.fitting import build_baseline
from latentwatch.v1 import monitor_pb2 as pb
from tests.support.sidecar import serving
from tests.support.synthetic import traffic


def platform(count, seed, changed=False):
    """Once `changed`, a third of `shop`'s requests are of a new kind, and the app `extra` has arrived."""
    apps = ("shop", "help", "extra")[: 2 + changed]
    pools = {
        app: iter(traffic(count, seed * 3 + place, new_share=(changed and app == "shop") / 3, app=app))
        for place, app in enumerate(apps)
    }
    chosen = random.Random(seed).choices(apps, k=count)
    return [replace(next(pools[app]), time=1e9 + index) for index, app in enumerate(chosen)]


@cache
def baseline_with_apps():
    healthy = platform(900, seed=0)
    return build_baseline(lambda: healthy)


@contextmanager
def with_two_alerts(folder, **settings):
    """Yields the server, and its incidents by app."""
    save_baseline(baseline_with_apps(), folder / "apps.safetensors")
    with serving(folder, baseline=str(folder / "apps.safetensors"), alert_after=0, **settings) as sidecar:
        report = pb.TapReport(source=pb.Source(pod="pod-a"), model="model", mode="full")
        sidecar.send(platform(500, seed=1, changed=True), report)
        yield sidecar, {found["app"]: found for found in sidecar.status()["incidents"] if found["level"] == "alert"}
