"""Writes the fixtures of the stored formats that are not released yet: `python -m tests.support.format_fixtures`.

Once a format is released, its fixture is never made again.
"""

import shutil
from contextlib import closing
from pathlib import Path

from latentwatch.baseline.file import save_baseline
from latentwatch.drift.fitting import build_baseline
from latentwatch.monitor import Monitor
from latentwatch.monitor.store import StateDir
from latentwatch.settings import MonitorSettings
from latentwatch.signatures.file import save_signatures
from tests.support.marked import requests
from tests.support.monitors import ADAPTER, baseline_path, quick_fits
from tests.support.signed import signatures
from tests.support.synthetic import STREAM, canary_round, feed, traffic

STATE = Path(__file__).parents[1] / "fixtures/state-2"
ACCEPTED, REJECTED, OPEN = (0.2, "shop", "law"), (0.2, "agent", ""), (0.2, "chat", "maths")


def write_state():
    """The base model has two apps, a name, two decisions and open alerts; an adapter has begun to learn."""
    shutil.rmtree(STATE, ignore_errors=True)
    healthy = canary_round() + requests(600, seed=0)
    baseline_path(STATE, STREAM).parent.mkdir(parents=True)
    save_baseline(build_baseline(lambda: healthy), baseline_path(STATE, STREAM))
    with closing(StateDir(STATE)) as state:
        monitor = Monitor(MonitorSettings(learn_requests=200, alert_after=10), state=state)
        feed(monitor, requests(400, 1, ACCEPTED, REJECTED, OPEN))
        found = {one.explanation.request_ids[0].partition("-")[0]: one for one in monitor.read(400).incidents}
        monitor.accept(found["law"].id)
        monitor.reject_incident(found["agent"].id)
        monitor.rename(found["law"].app, "shop")
        feed(monitor, traffic(25, stream=ADAPTER), 400)
    (STATE / "lock").unlink()


if __name__ == "__main__":
    with quick_fits():
        write_state()
    save_signatures(signatures(), STATE.with_name("signatures-1.safetensors"))
