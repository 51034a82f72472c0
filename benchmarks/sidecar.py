"""Usage: python -m benchmarks.sidecar [WIDTH ...]

A real `latentwatch serve` on one core, fed through gRPC with made-up bfloat16 states of four layers. It learns a
baseline, fits it while samples keep coming, and then watches at full rate while /metrics is scraped.
"""

from __future__ import annotations

import os
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from itertools import cycle
from pathlib import Path

import grpc
import numpy as np
import psutil

from latentwatch.observation import Layout, Observation, Source, Stream
from latentwatch.v1 import monitor_pb2 as pb
from latentwatch.web import fetch
from latentwatch.wire import WIRE_VERSION, codec
from latentwatch.wire.client import MonitorClient
from tests.support.programs import Sidecar, wait_for

BATCH = 10
DISTINCT = 2000  # more than the monitor remembers, so none is dropped as a repeat
BASELINE = 5000
WATCH_SECONDS = 30
PODS = 50


def messages(width: int) -> list[bytes]:
    rng, layout = np.random.default_rng(0), Layout((8, 16, 24, 32), width)
    topics = rng.standard_normal((64, 4, width), np.float32)

    def observation(number: int) -> pb.Observation:
        states = rng.standard_normal((4, 4, width), np.float32) + topics[0] + topics[rng.integers(64)]
        states = (states.view(np.uint32) & 0xFFFF0000).view(np.float32)
        source, entropies = Source(f"pod-{rng.integers(PODS)}"), rng.random(32, np.float32)
        return codec.encode(Observation(Stream("model"), layout, states, entropies, source, f"request-{number}"))

    batches = (map(observation, range(start, start + BATCH)) for start in range(0, DISTINCT, BATCH))
    return [pb.ObserveRequest(wire_version=WIRE_VERSION, observations=batch).SerializeToString() for batch in batches]


class Load:
    def __init__(self, sidecar: Sidecar, client: MonitorClient, supply: Iterator[bytes]) -> None:
        self._sidecar, self._supply = sidecar, supply
        self._next = next(supply)  # offered until it is taken, or the others would come round as repeats
        self._process = psutil.Process(sidecar.process.pid)
        self._call = client.channel.unary_unary("/latentwatch.v1.MonitorService/Observe")

    def run(self, rate: float, until: Callable[[int], object]) -> dict[str, float]:
        """Offers `rate` observations a second until `until(accepted)`."""
        scrapes, ages, resident, stop = [], [], [], threading.Event()

        def scrape() -> None:
            while not stop.wait(0.1):
                began = time.perf_counter()
                fetch(f"http://{self._sidecar.http}/metrics")
                scrapes.append(time.perf_counter() - began)
                resident.append(self._process.memory_info().rss)
                if len(scrapes) % 5 == 1:
                    ages.append(time.time() - self._sidecar.status()["time"])

        scraper = threading.Thread(target=scrape)
        scraper.start()
        offered, accepted, started, cpu = 0, 0, time.monotonic(), sum(self._process.cpu_times()[:2])
        while not until(accepted):
            time.sleep(max(0.0, started + offered / rate - time.monotonic()))
            offered += BATCH
            try:
                self._call(self._next, timeout=30)
                accepted, self._next = accepted + BATCH, next(self._supply)
            except grpc.RpcError as error:
                if error.code() != grpc.StatusCode.RESOURCE_EXHAUSTED:
                    raise
        seconds, cpu = time.monotonic() - started, sum(self._process.cpu_times()[:2]) - cpu
        stop.set()
        scraper.join()
        return {
            "seconds": seconds,
            "accepted/s": accepted / seconds,
            "shed %": 100 - 100 * accepted / offered,
            "cores": cpu / seconds,
            "MiB": max(resident) / 2**20,
            "/metrics p99 ms": 1000 * np.quantile(scrapes, 0.99),
            "longest lag s": max(ages),
        }


def for_seconds(seconds: float) -> Callable[[int], bool]:
    end = time.monotonic() + seconds
    return lambda _: time.monotonic() > end


def measure(width: int) -> None:
    supply = cycle(messages(width))
    with tempfile.TemporaryDirectory() as folder:
        environment = {"OPENBLAS_NUM_THREADS": "1", "MALLOC_ARENA_MAX": "2"}  # as in the image
        sidecar = Sidecar(Path(folder), "--learn-requests", BASELINE, environment=environment)
        core = max(os.sched_getaffinity(0))
        sidecar.start(preexec_fn=lambda: os.sched_setaffinity(0, {core}))
        with closing(MonitorClient(sidecar.target)) as client:
            load = Load(sidecar, client, supply)
            phases = {
                "learning": lambda: load.run(500, lambda accepted: accepted >= BASELINE),
                "fitting": lambda: load.run(50, lambda _: sidecar.stream()["baseline"]),
                "watching at 10/s": lambda: load.run(10, for_seconds(10)),
                "watching at 500/s": lambda: load.run(500, for_seconds(WATCH_SECONDS)),
                "overloaded": lambda: load.run(5000, for_seconds(8)),
            }
            try:
                for name, phase in phases.items():
                    figures = ", ".join(f"{value:.4g} {unit}" for unit, value in phase().items())
                    print(f"d = {width}, {name}: {figures}", flush=True)
                wait_for(lambda: time.time() - sidecar.status()["time"] < 0.3)
                print(f"The monitor counted {sidecar.total('rejected_total', reason='overloaded'):.0f} as shed.")
                assert not sidecar.total("repeats_total") and not sidecar.total("errors_total")
            finally:
                sidecar.kill()


if __name__ == "__main__":
    for argument in sys.argv[1:] or (4096, 8192):
        measure(int(argument))
