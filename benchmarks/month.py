"""Usage: python -m benchmarks.month [REQUESTS]

Plays a month of made-up traffic of 64 apps to a monitor, in which every request has a caller of its own, and a new
topic comes twice a day. It prints memory and the state folder's size along the way. A real server then opens that
folder, and its pages are timed beside `/healthz`.
"""

from __future__ import annotations

import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path
from statistics import median

import numpy as np
import psutil

from latentwatch.monitor import Monitor
from latentwatch.net.web import fetch
from latentwatch.observation import Layout, Observation, Stream
from latentwatch.observation.answer import Answer, Ending
from latentwatch.settings import MonitorSettings
from latentwatch.state.folder import StateDir
from latentwatch.util.clock import DAY
from tests.support.sidecar import serving

APPS, WIDTH, BATCH, DAYS, WAVES = 64, 64, 500, 30, 60
LEARNED = 6400
STREAM, LAYOUT = Stream("model"), Layout((1,), WIDTH, (0,))


def batch(start: int, total: int, rng: np.random.Generator) -> list[Observation]:
    wave, phase = divmod(start * WAVES / total, 1)
    states = rng.standard_normal((BATCH, 1, 1, WIDTH), np.float32) + 1
    if start > 2 * LEARNED and phase > 0.6:
        states[::3] += 2 * np.random.default_rng(int(wave)).standard_normal(WIDTH, np.float32)
    entropies, lengths = rng.random((BATCH, 1), np.float32), rng.integers(2, 300, BATCH).tolist()
    return [
        Observation(
            STREAM,
            LAYOUT,
            *found,
            request_id=f"chatcmpl-{n:032x}",
            app=f"team {n % APPS}",
            caller=f"user-{n}@example.com",
            answer=Answer(tokens, Ending.STOP, early_entropy=1.0) if n % 5 == 0 else None,
        )
        for n, (tokens, *found) in enumerate(zip(lengths, states, entropies, strict=True), start)
    ]


def play(folder: Path, total: int) -> None:
    rng, began = np.random.default_rng(0), time.time() - DAYS * DAY
    with closing(StateDir(folder)) as state:
        monitor = Monitor(MonitorSettings(learn_requests=LEARNED, profile_interval=DAY), state=state)
        for start in range(0, total, BATCH):
            date = began + DAYS * DAY * (start + BATCH) / total
            monitor.observe(batch(start, total, rng), date, validated=True)
            monitor.tick(date)
            if (start + BATCH) % (total // 10) == 0:
                memory = psutil.Process().memory_info().rss / 2**20
                disk = sum(path.stat().st_size for path in folder.rglob("*")) / 2**20
                print(f"{start + BATCH:>9} callers  {memory:6.1f} MiB of memory  {disk:5.1f} MiB on disk", flush=True)
        monitor.close()


def time_pages(folder: Path) -> None:
    with serving(folder) as sidecar:
        ingest = sidecar.server.ingest
        reading, apps = ingest.reading, ingest.app_histories()[STREAM]
        largest = max(reading.incidents, key=lambda one: ingest.requests(one).total)
        requests = ingest.requests(largest).total
        print(f"{len(apps)} apps and {len(reading.incidents)} incidents, of up to {requests} requests")
        for path in ("healthz", "", f"incidents/{largest.id}", "app?id=team+0", "metrics"):
            walls, cpu = [], time.process_time()
            for _ in range(21):
                began = time.perf_counter()
                fetch(f"http://{sidecar.http}/{path}")
                walls.append(1000 * (time.perf_counter() - began))
            cpu = 1000 * (time.process_time() - cpu) / len(walls)
            print(f"/{path:<20} {median(walls):4.0f} ms as a rule, {max(walls):4.0f} ms at most, {cpu:4.0f} ms of CPU")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(prefix="lw") as name:
        play(Path(name, "state"), int(sys.argv[1]) if len(sys.argv) > 1 else 1_000_000)
        time_pages(Path(name))
