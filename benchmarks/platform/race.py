"""latentwatch against alibi-detect, pooled and told the apps, on clean streams and at one measured run length."""

from __future__ import annotations

import random
import subprocess
import tempfile
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.detection import matching
from benchmarks.detection.embeddings import embedded, user_texts
from benchmarks.detection.marking import digest
from benchmarks.detection.messy import DOMAINS, FOR_THE_BASELINE
from benchmarks.detection.speed import ROOT, match_budget, median_delay, notice_delay, peer_python
from benchmarks.platform.platforms import HELP_DESK, PLAIN, true_app
from benchmarks.platform.speed import LEAD, PATIENCE, SHARE
from benchmarks.platform.traffic import Traffic, deal

TARGET = 5000.0  # requests for each false notice; a longer one takes longer to measure
HEALTHY_STEPS = 100_000  # the peer, which is cheaper to score, gets four times as many
WARM_UP = 2048  # requests before the lead that fill the peer's window in the smallest app, and its pause after an alarm
PLAIN_POOL = 250  # of each domain; the peer's kernel grows with the square of the pool
RUNS = 7


class Field:
    """The streams, as indices into one pool. The apps keep their shares, and there is none of the mess."""

    def __init__(self, traffic: Traffic, seed: int) -> None:
        recordings, platform = traffic.recordings, traffic.platform
        plain = [seen for name in DOMAINS for seen in recordings[name][FOR_THE_BASELINE[name] :][:PLAIN_POOL]]
        groups = [plain if app == PLAIN else recordings[f"{app}.healthy"] for app in platform.shares]
        groups += [recordings[shift] for shift in platform.shifts]
        self.pool = [seen for group in groups for seen in group]
        self._sizes, self._rng = [len(group) for group in groups], random.Random(seed)
        self._shares = np.array(list(platform.shares.values())) / sum(platform.shares.values())
        self.healthy = self._stream(4 * HEALTHY_STEPS)
        shifted = range(len(platform.shares), len(groups))
        self.streams = np.array([[self._stream(WARM_UP + LEAD, shift) for _ in range(RUNS)] for shift in shifted])

    def _stream(self, lead: int, shift: int | None = None) -> np.ndarray:
        rng = self._rng
        chosen = rng.choices(range(len(self._shares)), self._shares.tolist(), k=lead + PATIENCE * (shift is not None))
        chosen[lead:] = [shift if rng.random() < SHARE else group for group in chosen[lead:]]
        groups, stream = np.array(chosen), np.zeros(len(chosen), np.int64)
        for group in sorted(set(chosen)):
            places = list(islice(deal(self._sizes[group], rng), chosen.count(group)))
            stream[groups == group] = sum(self._sizes[:group]) + np.array(places)
        return stream


def race(traffic: Traffic, seed: int) -> dict[str, Any]:
    field, baseline, shifts = Field(traffic, seed), traffic.baseline, traffic.platform.shifts
    budget, run_length = match_budget(baseline, field.pool, field.healthy[:HEALTHY_STEPS], TARGET)
    ours = [
        median_delay([notice_delay(baseline, budget, field.pool, stream[WARM_UP:], LEAD) for stream in runs])
        for runs in field.streams
    ]
    found = {"latentwatch": {"run_length": run_length, "delays": dict(zip(shifts, ours, strict=True))}}
    traces = peer_traces(traffic, field)
    for name in ("pooled", "told"):
        measured, delays = matched(traces[f"{name}_healthy"], traces[f"{name}_shifted"], run_length)
        found[f"alibi-detect, {name}"] = {"run_length": measured, "delays": dict(zip(shifts, delays, strict=True))}
    return found


def matched(healthy: np.ndarray, shifted: np.ndarray, run_length: float) -> tuple[float, list[float]]:
    """The run length that the peer is given, and for each shift its median delay with the best of its windows."""
    lengths, delays = [], []
    for scores, traces in zip(healthy[:, WARM_UP:], shifted[..., WARM_UP + LEAD - matching.LEAD :], strict=True):
        threshold = matching.match(scores, run_length, WARM_UP)
        lengths.append(matching.run_length(scores, threshold, WARM_UP))
        delays.append([median_delay([matching.delay(trace, threshold) for trace in runs]) for runs in traces])
    return float(np.mean(lengths)), np.min(delays, axis=0).tolist()


def peer_traces(traffic: Traffic, field: Field) -> dict[str, np.ndarray]:
    """alibi-detect's score at every step of every stream. They are cached, and fit any run length."""
    job = {"healthy": field.healthy, "streams": field.streams}
    for name, requests in (("reference", traffic.learned), ("pool", field.pool)):
        job[name] = embedded(traffic.recordings, user_texts(traffic.recordings, requests))
        job[f"{name}_apps"] = np.array([true_app(seen.request_id).replace(HELP_DESK, PLAIN) for seen in requests])
    code = Path(__file__).with_name("alibi_traces.py").read_text()
    path = traffic.recordings.folder / f"alibi-{digest(code, *(array.tobytes() for array in job.values()))}.npz"
    if not path.exists():
        with tempfile.TemporaryDirectory(dir=path.parent) as folder:
            np.savez(f"{folder}/job.npz", **job)
            module = "benchmarks.platform.alibi_traces"
            subprocess.run(
                [peer_python(), "-m", module, f"{folder}/job.npz", f"{folder}/out.npz"], cwd=ROOT, check=True
            )
            Path(folder, "out.npz").replace(path)
    return dict(np.load(path))
