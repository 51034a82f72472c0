"""Writes the fixtures of the stored formats that are not released yet: `python -m tests.support.format_fixtures NAME`.

Once a format is released, its fixture is never made again.
"""

import shutil
import sys
import tempfile
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

from latentwatch.baseline.file import save_baseline
from latentwatch.baseline.fitting import build_baseline
from latentwatch.monitor import Monitor
from latentwatch.settings import MonitorSettings
from latentwatch.signatures.file import save_signatures
from latentwatch.state.folder import StateDir
from latentwatch.state.signature_store import SignatureStore
from latentwatch.wire.recording import write_recording
from tests.support.answers import CUT, FAULTS, SOUND
from tests.support.marked import requests
from tests.support.monitors import ADAPTER, POD, baseline_path, quick_fits
from tests.support.signed import signatures
from tests.support.synthetic import LAYOUT, STREAM, canary_round, feed, traffic

FIXTURES = Path(__file__).parents[1] / "fixtures"
STATE = FIXTURES / "state-2"
ACCEPTED, REJECTED, OPEN = (0.2, "shop", "law"), (0.2, "agent", ""), (0.2, "chat", "maths")
CHANGES = (0.05, "shop", "encoded"), (0.2, "chat", "edited"), (0.2, "agent", "")  # an attack, an edit and a new app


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


def with_answers(observations, fault=None, of=""):
    """Every tenth answer is cut. Another tenth has the fault, among the requests whose ids begin with `of`."""

    def answer(place, seen):
        is_struck = fault and place % 10 == 1 and seen.request_id.startswith(of)
        return FAULTS[fault] if is_struck else SOUND if place % 10 else CUT

    return [replace(seen, answer=answer(place, seen)) for place, seen in enumerate(observations)]


def real_rounds():
    """A tiny model's canaries for every path, before and after its template loses a turn, in the made-up layout."""
    from benchmarks.canaries import faults
    from latentwatch.engines.loading import load_model
    from tests.support.models import save_tiny_model

    with tempfile.TemporaryDirectory() as folder:
        model = load_model(save_tiny_model("llama", folder, 49_152))
        rounds = [change(model).round() for change in (faults.Healthy, faults.dropping("tool"))]
    made_up = {"stream": STREAM, "layout": LAYOUT, "source": POD, "time": 1e9}
    return [[replace(seen, states=seen.states[:, 1::2, :96].copy(), **made_up) for seen in one] for one in rounds]


def write_answers_and_canaries():
    """A recording and a state folder with whole answers and every path's canaries, and with signatures.

    The folder has an accepted loop and template, a rejected attack, three more open incidents, an outage and a relearn.
    """
    before, after = real_rounds()
    faulty = [replace(seen, answer=answer) for seen, answer in zip(requests(7, 9), FAULTS.values(), strict=True)]
    named = replace(requests(1, 8)[0], app="shop", dated=True, cached_tokens=16, answer=SOUND)
    write_recording(FIXTURES / "recording-1-answers.lwr", [*before, named, *faulty])

    shutil.rmtree(path := FIXTURES / "state-2-answers", ignore_errors=True)
    healthy = before + with_answers(requests(320, seed=0))
    baseline_path(path, STREAM).parent.mkdir(parents=True)
    save_baseline(build_baseline(lambda: healthy), baseline_path(path, STREAM))
    SignatureStore(path).save(signatures(), first=False, in_use=())
    with closing(StateDir(path)) as state, patch("latentwatch.monitor.learner.SAVE_ANSWERS", 1):
        monitor = Monitor(MonitorSettings(learn_requests=200, alert_after=10), state=state)
        monitor.note_outage(1e9, 1e9)
        monitor.use_signatures([signatures()])
        feed(monitor, after + with_answers(requests(200, 1), "loop"))
        for found in [found for found in monitor.read(300).incidents if found.ended is None]:
            monitor.accept(found.id)
        feed(monitor, with_answers(requests(300, 2, *CHANGES), "improbable tokens", of="chat"), 300)
        (attack,) = (found for found in monitor.read(600).incidents if found.kind == "attack")
        monitor.reject_incident(attack.id, "probe")
        monitor.relearn(STREAM.model)
        feed(monitor, after + with_answers(requests(30, 3, apps=["shop"])), 600)
    (path / "lock").unlink()


WRITERS = {
    "state": write_state,
    "answers": write_answers_and_canaries,
    "signatures": lambda: save_signatures(signatures(), FIXTURES / "signatures-1.safetensors"),
}

if __name__ == "__main__":
    with quick_fits():
        WRITERS[sys.argv[1]]()
