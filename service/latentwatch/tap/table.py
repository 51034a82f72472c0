"""A small table on the device that the host rewrites without waiting, and without allocating."""

from __future__ import annotations

from itertools import cycle

import torch

# A copy reads its source only when the device gets to it. A table is written at most once a step, and vLLM's host is
# ahead by two steps, or one more than its pipeline's stages. Its own inputs rely on that.
SOURCES = 32


class Table:
    def __init__(self, shape: tuple[int, ...], dtype: torch.dtype, device: torch.device) -> None:
        self.on_device = torch.zeros(shape, dtype=dtype, device=device)
        sources = torch.zeros(SOURCES, *shape, dtype=dtype, device="cpu")
        sources = sources if device.type == "cpu" else sources.pin_memory()  # a copy from any other memory waits
        self._sources = cycle([(source, source.numpy().reshape(-1)) for source in sources])
        self._values: list[float] | list[int] = []

    def write(self, values: list[float] | list[int]) -> None:
        """Sets the first values, row by row. The others are zeros, or left from earlier writes."""
        if values != self._values:
            source, array = next(self._sources)
            array[: len(values)] = values
            self.on_device.copy_(source, non_blocking=True)
            self._values = values
