"""All that the GPU command asks of CUDA, and a stand-in for it on a CPU."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple, TypeVar

import torch

Result = TypeVar("Result")


class Sizes(NamedTuple):
    vocabulary: int
    width: int
    depth: int
    batch: int
    answer: int  # tokens


class Card:
    """The machine's last card, as for a data-parallel engine that is not the first."""

    sizes = Sizes(vocabulary=128_256, width=4096, depth=12, batch=32, answer=256)  # at most about 22 GB
    backend = "inductor"

    def __init__(self) -> None:
        self.device = torch.device("cuda", torch.cuda.device_count() - 1)
        torch.cuda.set_device(self.device)
        self.kernel_device = str(self.device)
        self.name = f"{torch.cuda.get_device_name(self.device)} ({self.device})"

    def record(self, function: Callable[[], Result]) -> Callable[[], Result]:
        """Captures a CUDA graph. A replay runs no Python of the model, and gives the same tensors each time."""
        graph, side = torch.cuda.CUDAGraph(), torch.cuda.Stream()
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            for _ in range(3):
                function()
        torch.cuda.current_stream().wait_stream(side)
        with torch.cuda.graph(graph):
            result = function()
        return lambda: graph.replay() or result

    @contextmanager
    def never_waiting(self) -> Iterator[None]:
        torch.cuda.set_sync_debug_mode("error")
        try:
            yield
        finally:
            torch.cuda.set_sync_debug_mode("default")

    def mark(self) -> Callable[[], None]:
        """Gives a function that waits for the work so far."""
        event = torch.cuda.Event()
        event.record()
        return event.synchronize

    def others_in_use(self) -> list[int]:
        """Lists the other cards on which this process has a context."""
        return [index for index in range(self.device.index) if torch._C._cuda_hasPrimaryContext(index)]

    def milliseconds(self, function: Callable[[], object]) -> float:
        from triton.testing import do_bench

        return do_bench(function, return_mode="median")


class NoCard(Card):
    sizes = Sizes(vocabulary=1000, width=64, depth=4, batch=4, answer=48)
    backend = "eager"

    def __init__(self) -> None:
        self.device, self.name = torch.device("cpu"), "A dry run on the CPU"
        self.kernel_device = "cpu:0"  # any name but "cpu" takes the Triton path

    def record(self, function: Callable[[], Result]) -> Callable[[], Result]:
        return function

    @contextmanager
    def never_waiting(self) -> Iterator[None]:
        yield

    def mark(self) -> Callable[[], None]:
        return lambda: None

    def others_in_use(self) -> list[int]:
        return []

    def milliseconds(self, function: Callable[[], object]) -> float:
        started = time.perf_counter()
        function()
        return 1000 * (time.perf_counter() - started)
