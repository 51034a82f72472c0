import threading
from dataclasses import replace

import numpy as np
import pytest

from latentwatch.observation.trace import Attention, Measurement, Trace
from latentwatch.server import app
from latentwatch.server.scorer import MAX_WAITING
from latentwatch.wire.recording import read_recording
from latentwatch_kernels.attention import Rule
from tests.support.programs import wait_for
from tests.support.sidecar import serving
from tests.support.synthetic import LAYOUT, traffic

HEADS = np.ones((9, 2, 4), np.float32)
TRACE = Trace(LAYOUT.layers, np.ones((8, 2, 96), np.float32), (7,) * 8, (Attention(1, HEADS, HEADS, Rule(1.0)),))


def test_a_stuck_and_failing_signal_holds_nothing_up_and_loses_no_request(short_dir, monkeypatch):
    released = threading.Event()

    class Stuck:
        name, part = "phi", ""

        def fits(self, stream):
            released.wait()
            raise MemoryError

    monkeypatch.setattr(app, "open_signals", lambda settings: [Stuck()])
    with serving(short_dir) as sidecar:
        sidecar.send(traffic(MAX_WAITING + 5, trace=TRACE) + traffic(3, seed=2))
        meanwhile = sidecar.total("requests_total"), sidecar.total("traces_total", outcome="overloaded")
        released.set()
        assert meanwhile == (8, 5)
        wait_for(lambda: sidecar.total("traces_total", outcome="fault") == MAX_WAITING)


@pytest.mark.parametrize("attention", [False, True])
def test_a_trace_is_never_stored(short_dir, attention):
    with serving(short_dir, attention=attention, record=short_dir / "seen.lwr") as sidecar:
        sidecar.send(traffic(1, trace=TRACE) + traffic(1, trace=replace(TRACE, tokens=(7,))))
        wait_for(lambda: sidecar.total("requests_total"))
        with sidecar.server.ingest.monitor() as monitor:
            spooled = [seen for stream in monitor._streams for seen in stream.learner.spool.read()]
    stored = [*spooled, *read_recording(short_dir / "seen.lwr")]
    assert len(stored) == 3 and not any(seen.trace for seen in stored)
    assert any(seen.measurements for seen in stored) == attention


@pytest.mark.parametrize(
    "fields",
    [
        {"trace": replace(TRACE, states=TRACE.states[:3])},
        {"trace": replace(TRACE, attention=(Attention(1, HEADS, HEADS[:4], Rule(1.0)),))},
        {"trace": replace(TRACE, attention=(Attention(1, HEADS, HEADS, Rule(float("nan"))),))},
        {"trace": replace(TRACE, without_attention="a label of my own")},
        {"measurements": (Measurement("phi", values={'phi"} 1': 1.0}),)},
        {"measurements": (Measurement("phi", values={"phi_kl": float("inf")}),)},
    ],
)
def test_an_unsound_trace_or_measurement_is_refused_and_counted(short_dir, fields):
    with serving(short_dir) as sidecar:
        assert sidecar.send(traffic(1, **fields)).rejected == sidecar.total("rejected_total", reason="trace") == 1
