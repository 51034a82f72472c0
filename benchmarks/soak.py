"""Usage: python -m benchmarks.soak [OBSERVATIONS]

Sends a real `latentwatch serve` a million observations over gRPC, and prints its resident memory along the way. Every
request id and conversation is new, pods come and go, some observations are invalid, and drift comes in waves.
"""

from __future__ import annotations

import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

import grpc
import numpy as np
import psutil

from latentwatch.observation import Layout, Observation, Source, Stream
from latentwatch.v1 import monitor_pb2 as pb
from latentwatch.wire.client import MonitorClient
from tests.support.programs import Sidecar

BATCH = 500
WIDTH = 64
WAVE = 50_000  # observations
POD_LIFE = 20  # observations; so short that the monitor's table of pods is full within the first tenth


def batch(start: int, rng: np.random.Generator) -> list[Observation]:
    states = rng.standard_normal((BATCH, 4, 2, WIDTH), np.float32) + 1
    if start % WAVE > WAVE * 0.8:
        states[::4, :, :, : WIDTH // 2] *= -1
    states[0, 0, 0, 0] = np.nan
    stream, layout = Stream("model"), Layout((1, 2), WIDTH)
    entropies = rng.random((BATCH, 8), np.float32)
    return [
        Observation(stream, layout, *found, Source(f"pod-{n // POD_LIFE}"), f"request-{n}", conversation=n)
        for n, found in enumerate(zip(states, entropies, strict=True), start)
    ]


def main(total: int) -> None:
    rng, resident = np.random.default_rng(0), []
    with (
        tempfile.TemporaryDirectory() as folder,
        Sidecar(
            Path(folder), "--alert-after", 1, "--profile-interval", 0, "--max-sources", 100, "--ingest-mb", 8
        ) as sidecar,
        closing(MonitorClient(sidecar.target)) as client,
    ):
        for start in range(0, total, BATCH):
            observations, report = batch(start, rng), pb.TapReport(model="model", source=pb.Source(pod=f"pod-{start}"))
            while True:
                try:
                    client.observe(observations, report, timeout=30)
                    break
                except grpc.RpcError as error:
                    if error.code() != grpc.StatusCode.RESOURCE_EXHAUSTED:
                        raise
                    time.sleep(0.1)
            if (start + BATCH) % (total // 10) == 0:
                resident.append(psutil.Process(sidecar.process.pid).memory_info().rss / 2**20)
                print(f"{start + BATCH:>9} observations  {resident[-1]:6.1f} MiB", flush=True)
        time.sleep(1)
        alerts = sum(line.get("drift_level") == "alert" for line in sidecar.log())
        print(f"{sidecar.total('requests_total'):.0f} taken in, with {alerts} alerts.")
        print(f"Memory at the end over memory after the first tenth: {resident[-1] / resident[0]:.3f}")


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 1_000_000)
