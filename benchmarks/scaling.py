"""Usage: python -m benchmarks.scaling

How `latentwatch replay` grows with the length of the stream, and how long `latentwatch --help` takes.
"""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median

import numpy as np

from latentwatch.observation import Layout, Observation, Stream
from latentwatch.wire.recording import write_recording

WIDTH = 256
REQUESTS = 10_000
ROUNDS = 3
COMMAND = [sys.executable, "-m", "latentwatch"]


def observations(count: int, seed: int) -> Iterator[Observation]:
    rng, layout = np.random.default_rng(seed), Layout((1, 2, 3, 4), WIDTH)
    for _ in range(count):
        states = rng.standard_normal((4, 4, WIDTH), np.float32) + 1
        yield Observation(Stream("model"), layout, states, rng.random(32, np.float32))


def run(*arguments: object) -> tuple[float, float, float]:
    """Seconds on the clock, seconds of CPU time, and the peak of resident memory in MiB."""
    started, environment = time.perf_counter(), os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    process = subprocess.Popen([*COMMAND, *map(str, arguments)], stdout=subprocess.DEVNULL, env=environment)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, arguments
    return time.perf_counter() - started, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def main(folder: Path) -> None:
    for name, count in {"learned": 1000, "one": 1, "stream": REQUESTS}.items():
        write_recording(folder / name, observations(count, seed=count))
    run("baseline", "build", folder / "learned", "--out", folder / "baseline")
    for _ in range(ROUNDS):
        start_up, short, long = (
            run("replay", *recordings, "--baseline", folder / "baseline", "--rate", 10)
            for recordings in ([folder / "one"], [folder / "stream"], [folder / "stream"] * 10)
        )
        ratio = (long[1] - start_up[1]) / (short[1] - start_up[1])
        print(f"Ten times {REQUESTS} requests: {ratio:.1f} times the time, {long[2] / short[2]:.2f} times the memory.")
    print(f"--help: {median(run('--help')[0] for _ in range(11)):.2f} s")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        main(Path(name))
