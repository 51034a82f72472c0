"""What the deep signals add to detection, with every request traced; and what they cost the monitor."""

from __future__ import annotations

import random
import time
from collections.abc import Sequence
from typing import Any

import numpy as np

from benchmarks.deep.parts import CACHE, Parts
from benchmarks.deep.statistics import estimate
from benchmarks.detection.recordings import NEW_TOKENS
from benchmarks.detection.shapes import SHAPES
from latentwatch.baseline.baseline import Baseline
from latentwatch.baseline.fitting import build_baseline
from latentwatch.engines.embedded import EmbeddedEngine
from latentwatch.engines.tracing import Exchange, traces
from latentwatch.monitor import Monitor
from latentwatch.observation import Observation, choose_layers
from latentwatch.observation.trace import DEEP_SIGNALS
from latentwatch.research.signals.attention import AttentionSpectra
from latentwatch.wire.recording import read_recording, write_recording

BASELINE = 300
LEAD = 64
LENGTH = 192  # with the lead, no healthy prompt comes twice in a run
HEALTHY = BASELINE + LEAD + LENGTH
HOT = "temperature 1.2"  # other Alpaca prompts, so that only the answers change
SHIFTS = ("gsm8k", "code_alpaca", "banking77", "xquad_de", "suffix", HOT)
SHIFTED = 48  # a quarter of a run
RUNS = 15


def _signals(parts: Parts) -> list[Any]:
    return [parts.signal("lens"), parts.signal("phi"), AttentionSpectra()]


def _prompts(parts: Parts, name: str, count: int) -> list[str]:
    if name not in (HOT, "suffix"):
        return [row["prompt"] for row in parts.rows(name, count)]
    others, rng = _prompts(parts, "alpaca", HEALTHY + count)[HEALTHY:], random.Random(0)
    documents = _prompts(parts, "wikitext2", 100)
    return others if name == HOT else [SHAPES[name](request, rng, documents) for request in others]


def _recording(parts: Parts, name: str, count: int) -> list[Observation]:
    if not (path := CACHE / f"{name}.lwr").exists():
        engine = EmbeddedEngine(parts.model, signals=_signals(parts))
        write_recording(path, engine.observe(_prompts(parts, name, count), NEW_TOKENS, 1.2 if name == HOT else 0.0))
    return list(read_recording(path))


def _delays(baseline: Baseline, stream: Sequence[Observation]) -> list[int]:
    """Requests after the lead until each score reaches 1: the default ones together, and then each deep signal's."""
    monitor, reached = Monitor(baselines=[baseline]), {}
    for step, observation in enumerate(stream):
        monitor.observe([observation], float(step))
        for name, score in monitor.read(step).streams[0].scores.items() if step >= LEAD else ():
            if score >= 1:
                reached.setdefault(name if name in DEEP_SIGNALS else "default", step - LEAD + 1)
    return [reached.get(name, LENGTH + 1) for name in ("default", *DEEP_SIGNALS)]


def detection(parts: Parts) -> dict[str, Any]:
    alpaca = _recording(parts, "alpaca", HEALTHY)
    baseline, healthy, found = build_baseline(lambda: alpaca[:BASELINE]), alpaca[BASELINE:], {}
    for name in ("none", *SHIFTS):
        shifted, runs = [] if name == "none" else _recording(parts, name, SHIFTED), []
        for rng in map(random.Random, range(RUNS)):
            stream = rng.sample(healthy, len(healthy))
            for place, observation in zip(rng.sample(range(LEAD, len(stream)), len(shifted)), shifted, strict=True):
                stream[place] = observation
            runs.append(_delays(baseline, stream))
        found[name] = {
            who: {"delay": estimate(np.median, delays), "raised": int((delays <= LENGTH).sum())}
            for who, delays in zip(("default", *DEEP_SIGNALS), np.array(runs).T, strict=True)
        }
    return found


def cost(parts: Parts) -> dict[str, Any]:
    """For a trace of 32 positions after a prompt of 200 tokens, beside the model's forward pass over them."""
    model, layers = parts.model, choose_layers(parts.model.config.num_hidden_layers)
    tokens = model.tokenize(" ".join(row["prompt"] for row in parts.rows("wikitext2", 6)), chat=False)
    signals, rounds = _signals(parts), []
    for _ in range(6):
        marks = [time.thread_time()]
        ((_, trace),) = traces(model, [Exchange(tokens[:200], tokens[200:232])], layers, layers)
        for signal in signals:
            marks.append(time.thread_time())
            signal.measure(trace)
        rounds.append(np.diff([*marks, time.thread_time()]))
    seconds = np.array(rounds[1:])
    return {
        "trace_mib": trace.size / 2**20,
        "signals": {
            name: {"ms": 1000 * np.median(column), "share": np.quantile(column / seconds[:, 0], [0.5, 0, 1]).tolist()}
            for name, column in zip(DEEP_SIGNALS, seconds.T[1:], strict=True)
        },
    }
