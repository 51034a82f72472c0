"""latentwatch's notices against alibi-detect's alarms, on the same streams."""

from __future__ import annotations

import subprocess
import sys
import tempfile
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.alerts.measures import SHARE, outcome, raised
from benchmarks.alerts.streams import Platform, watched
from benchmarks.detection.embeddings import embedded, user_texts
from benchmarks.running import ROOT

SIZE = 3000  # of the baseline, and of the peer's reference
LEAD, LENGTH, RUNS = 600, 3000, 3


def race(platform: Platform, pools: list[str]) -> dict[str, Any]:
    healthy = list(islice(platform.healthy(SIZE, 0, bursts=0), RUNS * LEAD + LENGTH))
    runs = [
        (pool, platform.shifted(healthy[run * LEAD :][: LEAD + LENGTH], run, pool, SHARE, LEAD))
        for pool in pools
        for run in range(RUNS)
    ]
    baseline = platform.baseline(SIZE)
    found = {"latentwatch": [outcome(watched(baseline, stream), stream, pool, LEAD)["notice"] for pool, stream in runs]}
    requests = list(
        {seen.request_id: seen for stream in (healthy, *(one for _, one in runs)) for seen in stream}.values()
    )
    places = {seen.request_id: place for place, seen in enumerate(requests)}
    job = {
        "healthy": [places[seen.request_id] for seen in healthy],
        "streams": [[places[seen.request_id] for seen in one] for _, one in runs],
    }
    for name, chosen in (("reference", platform.learned(SIZE)), ("pool", requests)):
        job[name] = embedded(platform.recordings, user_texts(platform.recordings, chosen))
        job[f"{name}_apps"] = [seen.request_id.partition(".")[0] for seen in chosen]
    with tempfile.TemporaryDirectory() as folder:
        np.savez(f"{folder}/job.npz", **job)
        subprocess.run(
            [_peer(), "-I", Path(__file__).with_name("alibi.py"), f"{folder}/job.npz", f"{folder}/out.npz"], check=True
        )
        for name, steps in np.load(f"{folder}/out.npz").items():
            delays = np.where(steps[..., LEAD:].any(axis=2), steps[..., LEAD:].argmax(axis=2) + 1, np.inf).reshape(
                len(steps), -1, RUNS
            )
            best = delays[
                np.median(delays, axis=2).argmin(axis=0), np.arange(len(pools))
            ].ravel()  # for each shift, of the windows
            found[f"alibi-detect, {name}"] = [int(delay) if delay < np.inf else None for delay in best]
    return {"delays": found, "healthy": len(healthy), "raised": raised(watched(baseline, healthy))}


def _peer() -> Path:
    python = ROOT / ".tools/peer/bin/python"
    if not any(python.parents[1].glob("lib/*/site-packages/alibi_detect")):
        subprocess.run([sys.executable, "-m", "venv", python.parents[1]], check=True)
        subprocess.run([python, "-m", "pip", "install", "-q", "torch==2.13.0", "alibi-detect==0.13.0"], check=True)
    return python
