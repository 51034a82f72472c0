"""Requests from the start of a shift to a notice, for latentwatch and its peers at one measured run length."""

from __future__ import annotations

import subprocess
import sys
import tempfile
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.detection import controls
from benchmarks.detection.embeddings import embeddings
from benchmarks.detection.matching import LEAD, delay, match
from benchmarks.detection.quiet import play
from benchmarks.detection.recordings import Recordings
from benchmarks.detection.remembering import remembering_baseline
from benchmarks.detection.scenarios import Scenario, mixed_stream
from latentwatch.baseline.baseline import Baseline
from latentwatch.monitor import Monitor
from latentwatch.observation import Layout, Observation, Stream
from latentwatch.settings import MonitorSettings
from latentwatch.util.clock import DAY

ROOT = Path(__file__).parents[2]
TARGET = 1000.0  # requests for each false notice
HEADLINE = 0.2
RUNS = {0.02: 9, 0.05: 9, HEADLINE: 31, 1.0: 9}
PATIENCE = 500  # requests; a run that takes longer is a miss
HEALTHY_STEPS = 30_000


class Race:
    """One scenario's streams, the same for every detector."""

    def __init__(self, scenario: Scenario, shares: Sequence[float]) -> None:
        self.scenario, self.shares = scenario, list(shares)
        self.requests, self.members = list(scenario.healthy), {}
        healthy = len(self.requests)
        self.healthy = mixed_stream(healthy, 0, 0, 0, 4 * HEALTHY_STEPS, seed=0)
        streams = []
        for name, requests in scenario.shifts.items():
            self.members[name] = len(self.requests) + np.arange(len(requests))
            self.requests += requests
            draws = [
                [mixed_stream(healthy, len(requests), share, LEAD, PATIENCE, run + 1) for run in range(RUNS[HEADLINE])]
                for share in shares
            ]
            streams.append(
                np.where(np.array(draws) < healthy, draws, np.array(draws) - healthy + self.members[name][0])
            )
        self.streams = np.array(streams)  # [shifts, shares, runs, steps]

    def medians(self, time_run: Any, shares: Sequence[float] = (HEADLINE,)) -> dict[str, dict[str, float]]:
        """`time_run(shift, stream)` gives one delay."""
        return {
            name: {
                str(share): median_delay(
                    [time_run(name, run) for run in streams[self.shares.index(share), : RUNS[share]]]
                )
                for share in shares
            }
            for name, streams in zip(self.members, self.streams, strict=True)
        }


def race(recordings: Recordings, scenario: Scenario, shares: Sequence[float], with_controls: bool) -> dict[str, Any]:
    field = Race(scenario, shares)
    reference = [recordings[name][index] for name, index in scenario.baseline]
    pool = [recordings[name][index] for name, index in field.requests]
    baseline = remembering_baseline(lambda: reference)
    budget, run_length = match_budget(baseline, pool, field.healthy[:HEALTHY_STEPS])
    delays = {"latentwatch": field.medians(lambda _, stream: notice_delay(baseline, budget, pool, stream), shares)}
    run_lengths = {"latentwatch": run_length}

    vectors = {name: embeddings(recordings, name) for name in {name for name, _ in scenario.baseline + field.requests}}
    embedded = [
        np.stack([vectors[name][index] for name, index in part]) for part in (scenario.baseline, field.requests)
    ]
    delays["alibi-detect"], run_lengths["alibi-detect"] = _alibi(field, *embedded, run_length)
    if with_controls:
        as_states = [_as_observations(part) for part in embedded]
        text_baseline = remembering_baseline(lambda: as_states[0])
        text_budget, run_lengths["on embeddings"] = match_budget(
            text_baseline, as_states[1], field.healthy[:HEALTHY_STEPS]
        )
        delays["on embeddings"] = field.medians(
            lambda _, stream: notice_delay(text_baseline, text_budget, as_states[1], stream)
        )
        points = controls.place(baseline, pool)
        informed = {
            name: controls.informed(points, len(scenario.healthy), members, HEADLINE)
            for name, members in field.members.items()
        }
        for name, scorers in {
            "prompt length": dict.fromkeys(field.members, controls.prompt_length(reference, pool)),
            "LPP scalars": dict.fromkeys(field.members, controls.lpp_scalars(pool, field.healthy)),
            "told the shift": informed,
        }.items():
            delays[name] = _matched(field, scorers, run_length)
    return {"baseline": scenario.name, "run_lengths": run_lengths, "delays": delays}


def _monitor(baseline: Baseline, budget: float) -> Monitor:
    """Defaults, but for the budget. The ranks are left out: they are not in this race, and take most of its time."""
    return Monitor(MonitorSettings(false_notices_per_day=budget, profile_interval=DAY), [baseline])


def _notices(baseline: Baseline, budget: float, pool: Sequence[Observation], stream: np.ndarray, batch: int) -> Any:
    """(request, whether a notice is open) at each change, at 1 request a second. `traffic` and `mix` both count."""
    opened: set[str] = set()
    timed = ((pool[index], float(step)) for step, index in enumerate(stream))
    for event in play(_monitor(baseline, budget), timed, batch):
        if event.kind in ("traffic", "mix"):
            was_open = bool(opened)
            (opened.discard if event.level == "quiet" else opened.add)(getattr(event, "incident", event.kind))
            if bool(opened) != was_open:
                yield event.request_index, bool(opened)


def match_budget(
    baseline: Baseline, pool: Sequence[Observation], healthy: np.ndarray, target: float = TARGET
) -> tuple[float, float]:
    """The budget whose measured run length is nearest the target, and that run length."""
    budget, tried = 2 * DAY / target, {}
    for _ in range(4):
        changes = [(0, False), *_notices(baseline, budget, pool, healthy, 128), (len(healthy), True)]
        quiet = sum(end - start for (start, is_open), (end, _) in pairwise(changes) if not is_open)
        tried[budget] = quiet / max(sum(is_open for _, is_open in changes[:-1]), 1)
        if 0.85 < tried[budget] / target < 1.25:
            break
        budget = min(budget * tried[budget] / target, 10_000)
    return min(tried.items(), key=lambda item: abs(np.log(item[1] / target)))


def notice_delay(
    baseline: Baseline, budget: float, pool: Sequence[Observation], stream: np.ndarray, lead: int = LEAD
) -> int:
    """0 for a run that had a notice open already; one more than the shift's length for a miss."""
    was_open = False
    for index, is_open in _notices(baseline, budget, pool, stream, 64):
        if index >= lead:
            return 0 if was_open else index - lead + 1
        was_open = is_open
    return 0 if was_open else len(stream) - lead + 1


def _matched(field: Race, scorers: dict[str, controls.Scorer], run_length: float) -> dict[str, dict[str, float]]:
    thresholds = {scorer: match(scorer(field.healthy[:HEALTHY_STEPS]), run_length) for scorer in set(scorers.values())}
    return field.medians(lambda name, stream: delay(scorers[name](stream), thresholds[scorers[name]]))


def _alibi(field: Race, reference: np.ndarray, pool: np.ndarray, run_length: float) -> tuple[dict[str, Any], float]:
    """For each shift and share, the best of its three windows."""
    with tempfile.TemporaryDirectory() as folder:
        job, result = f"{folder}/job.npz", f"{folder}/result.npz"
        np.savez(
            job,
            reference=reference,
            pool=pool,
            healthy=field.healthy,
            streams=field.streams,
            run_length=run_length,
            real_share=field.shares.index(HEADLINE),
        )
        subprocess.run([peer_python(), "-m", "benchmarks.detection.alibi_runner", job, result], cwd=ROOT, check=True)
        found = dict(np.load(result))
    best = {
        name: {
            str(share): min(median_delay(window[shift, column, : RUNS[share]]) for window in found["delays"])
            for column, share in enumerate(field.shares)
        }
        for shift, name in enumerate(field.members)
    }
    return best, float(found["run_lengths"].mean())


def peer_python() -> Path:
    python = ROOT / ".tools/peer/bin/python"
    if not any(python.parents[1].glob("lib/*/site-packages/alibi_detect")):
        subprocess.run([sys.executable, "-m", "venv", python.parents[1]], check=True)
        subprocess.run([python, "-m", "pip", "install", "-q", "torch==2.13.0", "alibi-detect==0.13.0"], check=True)
    return python


def _as_observations(vectors: np.ndarray) -> list[Observation]:
    stream, layout = Stream("embeddings"), Layout((1,), vectors.shape[1], (0,), 1)
    return [Observation(stream, layout, vector[None, None], np.ones(1, np.float32)) for vector in vectors]


def median_delay(delays: Sequence[int]) -> float:
    return float(np.median([found for found in delays if found > 0]))
