"""Works out which rows of a step to read. A batch mostly decodes unchanged, so one plan serves for many steps."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Mapping

import numpy as np
import torch

from latentwatch.observation import Layout
from latentwatch.tap.step import Batch, Rows, TappedRequest
from latentwatch_kernels.entropy.plans import make_plan, to_device

MAX_STEPS = 64  # of one plan, and so the most for which a request that is already closed is read on


class Plan:
    """An index out of range is an exception on a CPU, but on a GPU it takes the engine down. So each is checked."""

    def __init__(self, batch: Batch, followed: Mapping[str, TappedRequest], layout: Layout) -> None:
        self.rows: list[Rows] = []
        self.logit_rows: list[int] = []
        self.spent: list[TappedRequest] = []  # those that need not be followed any further
        self.has_grammar = False
        self.steps = 0  # that it has served for
        self._young: list[Rows] = []  # those that may still need states
        self._layout = layout
        self._request_ids = list(batch.request_ids)
        self._lifetime = MAX_STEPS if _samples_once_each(batch) else 1
        self._on_device: dict[tuple[int, bool], torch.Tensor] = {}
        self._source_rows: torch.Tensor | None = None
        count, last_state = len(self._request_ids), layout.state_positions[-1]
        starts, prefilling = _as_list(batch.logit_starts, count + 1), _as_list(batch.prefilling, count)
        for index, request in enumerate(map(followed.get, self._request_ids)):
            if request is None:
                continue
            if (left := request.reach - request.fewest) <= 0 or request.closed:
                self.spent.append(request)
                continue
            first, end = starts[index], starts[index] if prefilling[index] else starts[index + 1]
            rows = Rows(request, index, len(self.logit_rows), end - first)
            if request.tracing or (end > first and request.fewest <= last_state):
                self._young.append(rows)
            elif end == first:
                continue
            self.rows.append(rows)
            self.logit_rows += range(first, end)
            self.has_grammar |= request.grammar
            if left < self._lifetime:
                self._lifetime = left
        self.has_drafts = starts[count] > count

    def serves(self, batch: Batch) -> bool:
        return self.steps < self._lifetime and batch.request_ids == self._request_ids and _samples_once_each(batch)

    def retire(self) -> None:
        """Brings its requests' positions up to date."""
        for request, _, _, count in self.rows:
            request.most += self.steps * count
            request.fewest += self.steps * (count > 0)

    def states(self, batch: Batch) -> tuple[dict[TappedRequest, int], list[int]]:
        """Lists this step's token rows whose states are kept, and says where each request's begin among them."""
        token_rows: list[int] = []
        firsts, kept = {}, self._layout.state_positions
        for request, index, _, count in self._young:
            fewest, most = request.fewest + self.steps, request.most + (self.steps + 1) * count
            if count and (bisect_left(kept, most) > bisect_left(kept, fewest) or self._is_traced(request)):
                firsts[request], end = len(token_rows), int(batch.token_starts[index + 1])
                token_rows += range(end - count, end)
        return firsts, token_rows

    def attention(self, batch: Batch) -> dict[TappedRequest, slice]:
        """Gives this step's token rows of each request whose attention is traced."""
        return {
            request: slice(int(batch.token_starts[index]), int(batch.token_starts[index + 1]))
            for request, index, _, _ in self._young
            if self._is_traced(request) and (tracing := request.tracing) and not tracing.without_attention
        }

    def keep(self, logits: torch.Tensor) -> torch.Tensor:
        """Gives logits that will still be raw once the tokens are sampled: the step's own, or a copy of its rows.

        A grammar masks logits in place. A sampler works on a float32 copy, which of float32 may be the tensor itself.
        """
        if not (self.logit_rows[0] >= 0 and self.logit_rows[-1] < logits.shape[0]):
            raise IndexError("The batch names logits that the step does not have.")
        if not self.has_grammar and logits.dtype != torch.float32:
            return logits
        if self._source_rows is None:
            self._source_rows = to_device(torch.from_numpy(np.array(self.logit_rows)), logits.device)
        return logits.index_select(0, self._source_rows)

    def for_kernel(self, tokens: torch.Tensor) -> torch.Tensor:
        """Gives the kernel's plan, for what `keep` returned and these tokens."""
        (height, width), is_copy = tokens.shape, self._source_rows is not None
        if height <= self.rows[-1].batch_index:
            raise IndexError("The batch names requests that the step has no tokens for.")
        if (plan := self._on_device.get((width, is_copy))) is None:
            if any(rows.logit_rows > width for rows in self.rows):
                raise IndexError("The batch has more drafts than the step has tokens for.")
            places = [index * width + offset for _, index, _, count in self.rows for offset in range(count)]
            temperatures = [request.sampling.temperature for request, _, _, count in self.rows for _ in range(count)]
            rows = range(len(places)) if is_copy else self.logit_rows
            plan = self._on_device[width, is_copy] = make_plan(rows, places, temperatures, tokens.device)
        return plan

    def _is_traced(self, request: TappedRequest) -> bool:
        return request.tracing is not None and request.fewest + self.steps < self._layout.entropy_positions


def _samples_once_each(batch: Batch) -> bool:
    """Tells whether there are neither drafts nor unfinished prompts, so that request i has logit row i."""
    count = len(batch.request_ids)
    return bool(batch.logit_starts[count] == count) and not np.count_nonzero(batch.prefilling[:count])


def _as_list(values: object, count: int) -> list[int]:
    """Converts an array to a list. Python indexes a list several times as fast as an array."""
    return np.asarray(values)[:count].tolist()
