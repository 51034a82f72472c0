"""Writes the fixture of the stored formats that are not released yet: `python -m tests.support.format_fixtures`.

Once a format is released, its fixture is never made again.
"""

import shutil
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np

from latentwatch.baseline.file import save_baseline
from latentwatch.baseline.fitting import build_baseline
from latentwatch.monitor import Monitor
from latentwatch.settings import MonitorSettings
from latentwatch.signatures.bank import TokenSignatures
from latentwatch.state.folder import StateDir
from latentwatch.state.signature_store import SignatureStore
from tests.support.answers import CUT, FAULTS, SOUND
from tests.support.marked import requests
from tests.support.monitors import baseline_path
from tests.support.signed import signatures
from tests.support.synthetic import LAYOUT, STREAM, feed

FIXTURES = Path(__file__).parents[1] / "fixtures"
ACCEPTED, REJECTED, OPEN = (0.2, "shop", "law"), (0.2, "agent", ""), (0.2, "chat", "maths")
CHANGES = (0.05, "shop", "encoded"), (0.2, "chat", "edited"), (0.2, "agent", "")  # an attack, an edit and a new app


def with_answers(observations, fault=None, of=""):
    """Every tenth answer is cut. Another tenth has the fault, among the requests whose ids begin with `of`."""

    def answer(place, seen):
        is_struck = fault and place % 10 == 1 and seen.request_id.startswith(of)
        return FAULTS[fault] if is_struck else SOUND if place % 10 else CUT

    return [replace(seen, answer=answer(place, seen)) for place, seen in enumerate(observations)]


def with_tokens():
    values = np.random.default_rng(0).standard_normal((1, LAYOUT.hidden_size, 1), np.float32)
    return replace(signatures(), tokens=TokenSignatures(("encoded",), (10,), np.ones(1, np.float32), values))


def write_state():
    """Two apps, a name, an accepted and a rejected topic, and open incidents of the traffic, an attack and answers."""
    shutil.rmtree(path := FIXTURES / "state-3", ignore_errors=True)
    healthy = with_answers(requests(600, seed=0))
    baseline_path(path, STREAM).parent.mkdir(parents=True)
    save_baseline(build_baseline(lambda: healthy), baseline_path(path, STREAM))
    SignatureStore(path).save(with_tokens(), first=False, in_use=())
    with closing(StateDir(path)) as state, closing(Monitor(MonitorSettings(alert_after=10), state=state)) as monitor:
        monitor.use_signatures([with_tokens()])
        sent = requests(700, 1, ACCEPTED, REJECTED, OPEN, CHANGES[0])
        feed(monitor, with_answers([replace(seen, caller="globex") for seen in sent], "improbable tokens", of="shop"))
        found = {one.explanation.request_ids[0].partition("-")[0]: one for one in monitor.read(700).incidents}
        monitor.accept(found["law"].id)
        monitor.reject_incident(found["agent"].id)
        monitor.rename(found["law"].app, "shop")
    (path / "lock").unlink()


if __name__ == "__main__":
    write_state()
