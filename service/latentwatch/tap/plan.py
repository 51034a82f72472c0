"""Works out which rows of a step to read. A batch mostly decodes unchanged, so one plan serves for many steps."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from latentwatch.observation import Layout
from latentwatch.observation.scan import TAIL_TOKENS
from latentwatch.tap.step import Batch, TappedRequest
from latentwatch.wire.canary_ids import EXAMPLE

MAX_STEPS = 64  # of one plan, and so the most for which a request that is already closed is read on

# A request, its place in the batch, the first of its slots among the plan's logit rows, and how many it has.
Rows = tuple[TappedRequest, int, int, int]


class StateRows(NamedTuple):
    tokens: list[int]  # among the step's, in rising order
    slots: list[int]  # of the same positions, among the plan's logit rows; a token of a tail has -1
    tails: dict[TappedRequest, slice]  # of the tokens here
    left_out: list[TappedRequest]  # for which the step has no room


class Plan:
    """An index out of range is an exception on a CPU, but on a GPU it takes the engine down. So each is checked."""

    def __init__(self, batch: Batch, followed: Mapping[str, TappedRequest], layout: Layout) -> None:
        self.rows: list[Rows] = []
        self.logit_rows: list[int] = []
        self.owners: list[TappedRequest] = []  # of each logit row
        self.young: list[Rows] = []  # those that may still need states
        self.spent: list[TappedRequest] = []  # those that need not be followed any further
        self.has_grammar = False
        self.steps = 0  # that it has served for
        self.last_step = 0  # after which none of its requests needs another
        self._layout = layout
        self._request_ids = list(batch.request_ids)
        self._shape = _shape(batch)
        lifetime, last_state = MAX_STEPS, layout.state_positions[-1]
        starts, prefilling = batch.logit_starts.tolist(), batch.prefilling.tolist()
        for index, request in enumerate(map(followed.get, self._request_ids)):
            if request is None:
                continue
            if (left := request.reach - request.fewest) <= 0 or request.closed:
                self.spent.append(request)
                continue
            first = starts[index]
            count = 0 if prefilling[index] else starts[index + 1] - first
            if first < 0 or count < 0 or (self.logit_rows and first <= self.logit_rows[-1]):
                raise IndexError("The batch's logit rows are out of order.")
            rows = request, index, len(self.logit_rows), count
            if request.tracing or (count and request.fewest <= last_state):
                self.young.append(rows)
            elif not count:
                continue
            self.rows.append(rows)
            self.logit_rows += range(first, first + count)
            self.owners += [request] * count
            self.has_grammar |= request.grammar
            if left < lifetime:
                lifetime = left
            if left > self.last_step:
                self.last_step = left
        self._lifetime = lifetime
        self.has_drafts = starts[len(self._request_ids)] > len(self._request_ids)

    def serves(self, batch: Batch) -> bool:
        return self.steps < self._lifetime and batch.request_ids == self._request_ids and _shape(batch) == self._shape

    def retire(self) -> None:
        """Brings its requests' positions up to date."""
        for request, _, _, count in self.rows:
            if count:
                request.most += self.steps * count
                request.fewest += self.steps

    def states(self, batch: Batch, room: int) -> StateRows | None:
        """Lists this step's tokens whose states are kept. Only the batch's own are real: the rest pad a CUDA graph."""
        found, kept, are_young = StateRows([], [], {}, []), self._layout.state_positions, False
        for request, index, first, count in self.young:
            fewest, most = request.fewest + self.steps, request.most + (self.steps + 1) * count
            are_young |= fewest <= kept[-1] or request.tracing is not None
            if count and (bisect_left(kept, most) > bisect_left(kept, fewest) or self._is_traced(request, count)):
                end = int(batch.token_starts[index + 1])
                earliest = found.tokens[-1] + 1 if found.tokens else 0
                if end - count < earliest or end > batch.token_starts[len(self._request_ids)]:
                    raise IndexError("The batch names tokens that the step does not have.")
                if len(found.tokens) + count > room:
                    found.left_out.append(request)
                else:
                    if not (fewest or found.tails) and request.canary.startswith(EXAMPLE):
                        tail = range(
                            max(end - count + 1 - TAIL_TOKENS, earliest, int(batch.token_starts[index])), end - count
                        )
                        if tail and len(found.tokens) + len(tail) + count <= room:
                            found.tails[request] = slice(len(found.tokens), len(found.tokens) + len(tail))
                            found.tokens.extend(tail)
                            found.slots.extend([-1] * len(tail))
                    found.tokens.extend(range(end - count, end))
                    found.slots.extend(range(first, first + count))
        if not are_young:
            self.young = []
        return found if found.tokens or found.left_out else None

    def attention(self, batch: Batch) -> dict[TappedRequest, tuple[slice, int]]:
        """Gives this step's tokens of each request whose attention is traced, and the number of its logit rows."""
        return {
            request: (slice(int(batch.token_starts[index]), int(batch.token_starts[index + 1])), count)
            for request, index, _, count in self.young
            if self._is_traced(request, count) and (tracing := request.tracing) and not tracing.without_attention
        }

    def for_kernel(self, token_shape: Sequence[int], is_copy: bool) -> list[float]:
        """Gives the kernel's plan, row by row, for the step's own logits or for a copy of the planned rows."""
        height, width = token_shape
        if height <= self.rows[-1][1]:
            raise IndexError("The batch names requests that the step has no tokens for.")
        rows, values = range(len(self.logit_rows)) if is_copy else self.logit_rows, list[float]()
        for request, index, first, count in self.rows:
            if count > width:
                raise IndexError("The batch has more drafts than the step has tokens for.")
            for offset in range(count):
                values += rows[first + offset], index * width + offset, request.sampling.temperature, 0
        return values

    def _is_traced(self, request: TappedRequest, count: int) -> bool:
        reached = request.fewest + (self.steps if count else 0)  # an unfinished prompt stays where it is
        return request.tracing is not None and reached < self._layout.entropy_positions


def _shape(batch: Batch) -> tuple[bytes, bytes]:
    """Comparing bytes is several times as fast as comparing arrays."""
    return batch.logit_starts.tobytes(), batch.prefilling.tobytes()
