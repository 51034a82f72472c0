"""A real monitor on one core, fed through gRPC with made-up bfloat16 states of four layers.

It learns its baselines, fits them while samples keep coming, and then watches at full rate while /metrics is scraped.

  stream    One stream under `latentwatch serve`, up to overload.
  adapters  The base model and eight adapters, all learning at once, under `latentwatch supervise` in the chart's 2Gi.
  apps      One stream of twenty apps, under `latentwatch supervise` in the chart's 2Gi.

The last two also score every request against signatures.
While it learns, a stream of width 4,096 keeps 128 KiB a request in the temporary folder: 3.3 GiB for `adapters`.
"""

from __future__ import annotations

import argparse
import os
import shutil
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from itertools import count, cycle
from pathlib import Path
from typing import Any

import grpc
import numpy as np
import psutil

from latentwatch.net.web import HttpError, fetch
from latentwatch.observation import Layout, Observation, Source, Stream
from latentwatch.signals.vectors import unit
from latentwatch.signatures.examples import FEWEST_BUILT_IN, built_in_examples
from latentwatch.signatures.file import save_signatures
from latentwatch.signatures.fitting import fit_signatures
from latentwatch.v1 import monitor_pb2 as pb
from latentwatch.wire import WIRE_VERSION, codec
from latentwatch.wire.client import MonitorClient
from tests.support.programs import Sidecar, wait_for

BATCH = 10
DISTINCT = 2000  # more than the monitor remembers, so none is dropped as a repeat
BASELINE = 5000
WATCH_SECONDS = 30
PODS = 50
CHART_LIMIT = 2 * 2**30
CHART_BASELINE = 3000
LEARN_FOR = 60  # seconds: any but 0 brings provisional fits, and 500 a second fill nine baselines in about this long
PATIENCE = 1800  # seconds for a phase, after which the case has failed
ADAPTERS = 8
APPS = 20
APP_TOPICS = 8
APP_MARKS, OWN_MARKS = 40, 10  # of a prompt: its app's template, and then the user's text
STRIDE = 104_729  # between two requests' places in the noise: a prime, so that no place comes twice
NOISE = 2**24  # numbers; a request takes its noise from anywhere in them, which is far cheaper than drawing it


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


def fresh_messages(width: int, streams: Sequence[Stream], apps: int) -> Iterator[bytes]:
    """Requests that never repeat, from each stream in turn. The n-th app has 1/n of the first one's share."""
    rng, layout = np.random.default_rng(0), Layout((8, 16, 24, 32), width)
    noise, size = rng.standard_normal(NOISE, np.float32), 4 * layout.joined_size
    centres = rng.standard_normal((apps, APP_TOPICS, 4, width), np.float32)
    centres += rng.standard_normal((apps, 1, 4, width), np.float32) + rng.standard_normal((4, width), np.float32)
    templates, shares = rng.integers(2**32, size=(apps, APP_MARKS)).tolist(), 1 / np.arange(1, apps + 1)

    def observation(number: int) -> pb.Observation:
        app, start = rng.choice(apps, p=shares / shares.sum()), number * STRIDE % (NOISE - size)
        states = noise[start : start + size].reshape(4, 4, width) + centres[app, rng.integers(APP_TOPICS)]
        states = (states.view(np.uint32) & 0xFFFF0000).view(np.float32)
        source, entropies = Source(f"pod-{rng.integers(PODS)}"), rng.random(32, np.float32)
        marks = {"marks": (*templates[app], *rng.integers(2**32, size=OWN_MARKS).tolist())} if apps > 1 else {}
        stream = streams[number % len(streams)]
        return codec.encode(Observation(stream, layout, states, entropies, source, f"request-{number}", **marks))

    for start in count(0, BATCH):
        batch = map(observation, range(start, start + BATCH))
        yield pb.ObserveRequest(wire_version=WIRE_VERSION, observations=batch).SerializeToString()


class Load:
    def __init__(self, sidecar: Sidecar, client: MonitorClient, supply: Iterator[bytes]) -> None:
        self.sidecar, self._supply = sidecar, supply
        self.streams: list[dict[str, Any]] = []  # as of the latest scrape
        self._next = next(supply)  # offered until it is taken, or the others would come round as repeats
        self._process = psutil.Process(sidecar.process.pid)
        self._call = client.channel.unary_unary(
            "/latentwatch.v1.MonitorService/Observe", response_deserializer=pb.ObserveResponse.FromString
        )

    def run(self, rate: float, until: Callable[[int], object], pause: float = 0.1) -> dict[str, float]:
        """Offers `rate` observations a second until `until(accepted)`, and waits `pause` seconds between scrapes."""
        scrapes, ages, memory, stop = [], [], [], threading.Event()

        def scrape() -> None:
            while not stop.is_set():
                with suppress(HttpError, psutil.NoSuchProcess):  # while the supervisor starts it again
                    memory.append(self._memory())
                    began = time.perf_counter()
                    fetch(f"http://{self.sidecar.http}/metrics")
                    scrapes.append(time.perf_counter() - began)
                    if len(scrapes) % 5 == 1 and "down" not in (status := self.sidecar.status()):
                        ages.append(time.time() - status["time"])
                        self.streams = status["streams"]
                stop.wait(pause)

        scraper = threading.Thread(target=scrape)
        scraper.start()
        offered, accepted, started, cpu = 0, 0, time.monotonic(), self._cpu()
        try:
            while not offered or not until(accepted):
                if time.monotonic() - started > PATIENCE:
                    causes = sorted({found["cause"] for found in self.streams})
                    raise SystemExit(f"It got no further in {PATIENCE} s. {' '.join(causes)}")
                time.sleep(max(0.0, started + offered / rate - time.monotonic()))
                offered += BATCH
                accepted += self._offer()
            seconds, cpu = time.monotonic() - started, self._cpu() - cpu
        finally:
            stop.set()
            scraper.join()
        resident, data = np.max(memory, axis=0) / 2**20
        return {
            "seconds": seconds,
            "accepted/s": accepted / seconds,
            "shed %": 100 - 100 * accepted / offered,
            "cores": cpu / seconds,
            "MiB": resident,
            "MiB of data": data,
            "/metrics p99 ms": 1000 * np.quantile(scrapes, 0.99),
            "longest lag s": max(ages),
            "errors": wait_for(lambda: [self.sidecar.total("errors_total")])[0],
            "restarts": wait_for(lambda: [self.sidecar.total("restarts_total")])[0],
        }

    def _offer(self) -> int:
        try:
            accepted, self._next = self._call(self._next, timeout=30).accepted, next(self._supply)
        except grpc.RpcError as error:
            down = error.code() == grpc.StatusCode.UNAVAILABLE and self.sidecar.command == "supervise"
            if not down and error.code() != grpc.StatusCode.RESOURCE_EXHAUSTED:
                raise
            return 0
        return accepted

    def _memory(self) -> tuple[int, int]:
        """Resident bytes, which the container's limit counts, and the monitor's data, which the supervisor's does."""
        each = [process.memory_info() for process in (self._process, *self._process.children())]
        return sum(found.rss for found in each), max(found.data for found in each)

    def _cpu(self) -> float:
        """Seconds, with those of monitors that have crashed."""
        return sum(sum(process.cpu_times()[:4]) for process in (self._process, *self._process.children()))


def for_seconds(seconds: float) -> Callable[[int], bool]:
    end = time.monotonic() + seconds
    return lambda _: time.monotonic() > end


@contextmanager
def loaded(supply: Iterator[bytes], spooled: int, *arguments: object, limit: int = 0) -> Iterator[Load]:
    """`spooled` is the bytes that learning will write. With a `limit` of memory, the monitor has a supervisor."""
    with tempfile.TemporaryDirectory() as folder:
        if shutil.disk_usage(folder).free < 1.5 * spooled:
            raise SystemExit(f"This case needs {1.5 * spooled / 2**30:.1f} GiB free in {tempfile.gettempdir()}.")
        environment = {"OPENBLAS_NUM_THREADS": "1", "MALLOC_ARENA_MAX": "2"}  # as in the image
        environment = {"LATENTWATCH_MEMORY_LIMIT": str(limit)} if limit else environment  # a supervisor sets its own
        sidecar = Sidecar(Path(folder), *arguments, environment=environment, command="supervise" if limit else "serve")
        core = max(os.sched_getaffinity(0))
        try:
            sidecar.start(preexec_fn=lambda: os.sched_setaffinity(0, {core}))
            with closing(MonitorClient(sidecar.target)) as client:
                yield Load(sidecar, client, supply)
        finally:
            if sidecar.process:
                sidecar.process.terminate()  # a supervisor that is killed would leave its monitor running
                sidecar.process.wait()


@contextmanager
def made_up_signatures(width: int) -> Iterator[Path]:
    """Gives a file that costs as much to score with as the one that the chart's default install builds."""
    examples = built_in_examples(FEWEST_BUILT_IN)
    states = list(np.random.default_rng(0).standard_normal((len(examples), 4, width), np.float32))
    with tempfile.TemporaryDirectory() as folder:
        signatures = fit_signatures(
            Stream("model"), Layout((8, 16, 24, 32), width), examples, [unit(one).astype(np.float16) for one in states]
        )
        save_signatures(signatures, path := Path(folder, "signatures.safetensors"))
        yield path


def spool_size(width: int, requests: int) -> int:
    return requests * 4 * 4 * width * 2


def report(title: str, load: Load, phases: dict[str, Callable[[], dict[str, float]]]) -> None:
    for name, phase in phases.items():
        figures = ", ".join(f"{value:.4g} {what}" for what, value in phase().items())
        print(f"{title}, {name}: {figures}", flush=True)
    sidecar = load.sidecar
    wait_for(lambda: time.time() - sidecar.status().get("time", 0) < 0.3)
    print(f"The monitor counted {sidecar.total('rejected_total', reason='overloaded'):.0f} as shed.")
    for name in ("repeats_total", "errors_total", "restarts_total"):
        if total := sidecar.total(name):
            raise SystemExit(f"latentwatch_{name} is {total:.0f}, and should be 0.")
    if causes := {cause for one in sidecar.status()["streams"] for cause in one["unwatched"]} - {"signatures"}:
        raise SystemExit(f"Some of the load went unwatched: {', '.join(causes)}.")


def one_stream(width: int) -> None:
    with loaded(cycle(messages(width)), spool_size(width, BASELINE), "--learn-requests", BASELINE) as load:
        phases = {
            "learning": lambda: load.run(500, lambda accepted: accepted >= BASELINE),
            "fitting": lambda: load.run(50, lambda _: load.sidecar.stream()["baseline"]),
            "watching at 10/s": lambda: load.run(10, for_seconds(10)),
            "watching at 500/s": lambda: load.run(500, for_seconds(WATCH_SECONDS)),
            "overloaded": lambda: load.run(5000, for_seconds(8)),
        }
        report(f"d = {width}", load, phases)


def in_the_charts_limit(title: str, width: int, streams: Sequence[Stream], apps: int) -> None:
    supply, spooled = fresh_messages(width, streams, apps), spool_size(width, CHART_BASELINE * len(streams))
    arguments = ("--learn-requests", CHART_BASELINE, "--learn-for", LEARN_FOR)
    with (
        made_up_signatures(width) as file,
        loaded(supply, spooled, *arguments, "--signatures", file, limit=CHART_LIMIT) as load,
    ):

        def all_have_learned(*progress: float | None) -> Callable[[int], bool]:
            """Progress is 1 while a stream waits for its fit, and None after it."""
            return lambda _: sum(found["learned"] in progress for found in load.streams) == len(streams)

        phases = {
            "learning": lambda: load.run(500, all_have_learned(1, None)),
            "fitting": lambda: load.run(50, all_have_learned(None)),
            "watching at 500/s": lambda: load.run(500, for_seconds(WATCH_SECONDS)),
            "overloaded": lambda: load.run(1500, for_seconds(WATCH_SECONDS)),
            "at 1,100/s, scraped every 5 s": lambda: load.run(1100, for_seconds(WATCH_SECONDS), pause=5),
        }
        report(f"{title}, d = {width}", load, phases)


def adapters(width: int) -> None:
    names = ["", *(f"adapter-{number}" for number in range(ADAPTERS))]
    in_the_charts_limit(f"{ADAPTERS} adapters", width, [Stream("model", adapter=name) for name in names], 1)


def apps(width: int) -> None:
    in_the_charts_limit(f"{APPS} apps", width, [Stream("model")], APPS)


CASES = {"stream": (one_stream, (4096, 8192)), "adapters": (adapters, (4096,)), "apps": (apps, (4096,))}


def main() -> None:
    parser = argparse.ArgumentParser(
        "python -m benchmarks.sidecar", description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("cases", nargs="*", metavar="case", help=f"by default all of: {', '.join(CASES)}")
    parser.add_argument("--width", type=int, nargs="+", help="by default 4096, and for `stream` also 8192")
    arguments = parser.parse_args()
    if unknown := set(arguments.cases) - set(CASES):
        parser.error(f"there is no case {unknown.pop()}")
    for case, widths in map(CASES.__getitem__, arguments.cases or CASES):
        for width in arguments.width or widths:
            case(width)


if __name__ == "__main__":
    main()
