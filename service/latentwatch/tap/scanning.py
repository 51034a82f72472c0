"""In the engine's thread: has every prompt's tokens scored, sampled or not. A step with prompts takes one launch."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch

from latentwatch.observation.spots import Directions
from latentwatch.tap.layers import GAIN, Projected
from latentwatch.tap.step import Batch, Capture, Chunk, Scanned, TappedRequest
from latentwatch.tap.table import Table
from latentwatch_kernels import checks
from latentwatch_kernels.pooling import kernel_for
from latentwatch_kernels.pooling.plans import Sheet
from latentwatch_kernels.pooling.sizes import BLOCK, DIRECTIONS, LONGEST, PLAN_COLUMNS

MAX_PROMPTS = 256  # under way at once; further ones are not scored
CARRIES = 64  # a prompt that is split over steps takes two. Without any, each chunk is pooled by itself
STEPS_HELD = 4  # of the largest, for whose peaks the ring has room


class Scanner:
    def __init__(self, projected: Projected) -> None:
        device = projected.scores.device
        self.is_able = False  # until its kernel has been checked
        self.offered: Directions | None = None  # the sender sets them, and they are in use from the next request on
        self.waiting: dict[str, Scanned] = {}  # prompts that are not whole yet
        self.step_rows = len(projected.scores) // BLOCK + MAX_PROMPTS
        self._projected = projected
        self._in_use: Directions | None = None
        self._kernel = kernel_for(device.type)
        self._plan = Table((MAX_PROMPTS, PLAN_COLUMNS), torch.int32, device)
        self._terms = Table((2, DIRECTIONS), torch.float32, device)
        self.sheet = Sheet.for_plan(self._plan.on_device, self._terms.on_device, CARRIES, STEPS_HELD * self.step_rows)
        # Directions come a second apart at the least, so that one source is enough.
        sources = [torch.zeros(one.shape, dtype=one.dtype, device="cpu") for one in projected.directions]
        self._sources = sources if device.type == "cpu" else [source.pin_memory() for source in sources]
        self._free = list(range(0, CARRIES, 2))
        self._chunks: list[Chunk] = []  # of the step under way
        self._blocks = 0

    @property
    def device_bytes(self) -> int:
        return sum(tensor.nbytes for tensor in (*self.sheet, self._projected.scores, *self._projected.directions))

    def check(self) -> None:
        """Raises if the kernel is wrong, or does not compile."""
        if self._projected.directions:
            checks.check_pooling(self._projected.scores.device)
            self.is_able = True

    def arrive(self, arrivals: Mapping[str, Any], describe: Callable[[Any], TappedRequest]) -> None:
        if (directions := self.offered) and len(self.waiting) + len(arrivals) <= MAX_PROMPTS:
            for request_id, arrival in arrivals.items():
                self.waiting.setdefault(request_id, Scanned(arrival, describe, directions))

    def end(self, request_id: str) -> None:
        if (prompt := self.waiting.pop(request_id, None)) and prompt.slot >= 0:
            self._free.append(prompt.slot & ~1)

    def abandon(self) -> None:
        for request_id in list(self.waiting):
            self.end(request_id)
        self._chunks = []

    def plan(self, batch: Batch, first_row: int) -> None:
        """Runs before the model does. An index out of range would take the engine down, so each is checked."""
        if self.offered is not self._in_use:
            self._load(self.offered)
        self._chunks, self._blocks, values, row = [], 0, list[int](), first_row
        starts, request_ids = batch.token_starts, batch.request_ids
        for index in [index for index, request_id in enumerate(request_ids) if request_id in self.waiting]:
            prompt, start, position = self.waiting[request_ids[index]], int(starts[index]), int(batch.computed[index])
            count, is_last = int(starts[index + 1]) - start, not batch.prefilling[index]
            blocks = -(-count // BLOCK)
            if start < 0 or count <= 0 or start + count > len(self._projected.scores):
                raise IndexError("The batch names tokens that the step does not have.")
            known, slot = prompt.known * (position == prompt.position), prompt.slot
            if not is_last:  # the two slots of its pair take turns
                prompt.slot = slot ^ 1 if slot >= 0 else self._free.pop() if self._free else -1
                prompt.known, prompt.position = min(known + count, LONGEST) * (prompt.slot >= 0), position + count
            values += start, count, known, max(slot, 0), -1 if is_last else prompt.slot, row
            self._chunks.append(Chunk(prompt, request_ids[index], position, row, row + blocks, is_last))
            row, self._blocks = row + blocks, max(self._blocks, blocks)
        if row > len(self.sheet.out):
            raise IndexError("The step has more tokens than the engine allows.")
        if values:
            self._plan.write(values)

    def pool(self, capture: Capture) -> None:
        """Runs after the model, and notes what the ring now holds."""
        chunks, self._chunks = self._chunks, []
        if chunks:
            self._kernel(self._projected.scores, self.sheet, len(chunks), self._blocks)
            capture.chunks += chunks
            for chunk in chunks:
                if chunk.is_last:
                    self.end(chunk.request_id)

    def _load(self, directions: Directions | None) -> None:
        """Prompts that began under other directions are given up."""
        for request_id in [name for name, prompt in self.waiting.items() if prompt.directions is not directions]:
            self.end(request_id)
        self._in_use = directions
        if not directions:
            return
        spare = DIRECTIONS - len(directions.shapes)
        self._terms.write([*directions.offsets.tolist(), *[0.0] * spare, *directions.windows, *[1] * spare])
        padded = np.pad(directions.values / np.float32(GAIN), ((0, 0), (0, 0), (0, spare)))
        for source, values, buffer in zip(self._sources, padded, self._projected.directions, strict=True):
            buffer.copy_(source.copy_(torch.from_numpy(values)), non_blocking=True)
