"""The tap's device work. Steps append their rows to rings, which are copied to the host now and then. Nothing waits.

All of it runs on the engine's own stream, so a ring can be written again as soon as its copy has been asked for.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping, Sequence

import torch

from latentwatch.tap.kernels import Kernels
from latentwatch.tap.layers import Gathered
from latentwatch.tap.plan import Plan, StateRows
from latentwatch.tap.scanning import Scanner
from latentwatch.tap.sizes import MAX_LOGIT_ROWS, Sizes
from latentwatch.tap.step import Batch, Capture, TappedRequest
from latentwatch.tap.table import Table
from latentwatch_kernels.entropy.columns import PLAN_COLUMNS
from latentwatch_kernels.entropy.plans import Sheet

STATISTICS_ROWS = 4 * MAX_LOGIT_ROWS
HOLD_STEPS = 64  # for which rows stay on the device, at most
HOLD_SECONDS = 0.5  # likewise, while there are steps


class Rings:
    def __init__(self, sizes: Sizes, gathered: Gathered, hand_off: Callable[[Capture], None]) -> None:
        like = gathered.like
        self.kernels = Kernels()
        self.capture = Capture()  # says what is in the rings
        self.scanner = Scanner(gathered.projected)
        self._gathered = gathered
        self._hand_off = hand_off
        self._plan = Table((sizes.logit_rows, PLAN_COLUMNS), torch.float32, like.device)
        self._logit_rows = Table((sizes.logit_rows,), torch.int64, like.device)
        self._sheet = Sheet.for_plan(self._plan.on_device, sizes.vocabulary, STATISTICS_ROWS)
        self._states = like.new_zeros(sizes.state_rows, len(gathered.buffers) + 1, len(like))
        self._views: dict[int, list[torch.Tensor]] = {}  # of the first so many gathered rows; slicing takes time
        self._planned: object = None  # what the kernel's plan on the device was made from
        self._due = 0.0

    @property
    def device_bytes(self) -> int:
        gathered = self._gathered
        tensors = (*self._sheet, self._logit_rows.on_device, self._states, gathered.rows.on_device, *gathered.buffers)
        return sum(tensor.nbytes for tensor in tensors) + self.scanner.device_bytes

    def begin_step(self, plan: Plan, states: StateRows | None) -> None:
        """Makes room, and tells the hooks which tokens to gather. It runs before the model does."""
        capture = self.capture
        if capture.logit_rows + len(plan.logit_rows) > STATISTICS_ROWS or (
            states and len(capture.state_slots) + len(states.tokens) > len(self._states)
        ):
            self.flush()
        if states:
            self._gathered.rows.write(states.tokens)

    def plan_scan(self, batch: Batch) -> None:
        """Runs last before the model, since its plan names rows of the capture as that is now."""
        capture, scanner = self.capture, self.scanner
        is_full = capture.peak_rows + scanner.step_rows > len(scanner.sheet.out)
        if is_full or (capture.chunks and time.monotonic() >= self._due):
            self.flush()
        if not (self.capture.chunks or self.capture.steps):
            self._due = time.monotonic() + HOLD_SECONDS
        scanner.plan(batch, self.capture.peak_rows)

    def add_states(self, states: StateRows, final: torch.Tensor) -> None:
        """Runs before a drafter or the next step overwrites the final states."""
        capture, count = self.capture, len(states.tokens)
        if states.tokens[-1] >= final.shape[0] or final.shape[1:] != self._states.shape[2:]:
            raise IndexError("The batch names states that the step does not have.")
        if count not in self._views:
            self._views[count] = [whole[:count] for whole in (self._gathered.rows.on_device, *self._gathered.buffers)]
        (rows, *layers), first = self._views[count], len(capture.state_slots)
        torch.stack([*layers, final.index_select(0, rows)], dim=1, out=self._states[first : first + count])
        capture.state_slots += [-1 if slot < 0 else capture.logit_rows + slot for slot in states.slots]
        for request, rows_of_tail in states.tails.items():
            capture.tails[request] = slice(first + rows_of_tail.start, first + rows_of_tail.stop)

    def add_attention(self, buffers: Sequence[torch.Tensor], spans: Mapping[TappedRequest, tuple[slice, int]]) -> None:
        for request, (span, logit_rows) in spans.items():
            rows = torch.stack([buffer[span] for buffer in buffers], dim=1)
            self.capture.attention[request] = rows.to("cpu", non_blocking=True), logit_rows

    def keep_raw(self, plan: Plan, logits: torch.Tensor) -> tuple[torch.Tensor, bool]:
        """Gives logits that will still be raw once the tokens are sampled, and whether they are a copy of the rows.

        A grammar masks logits in place. A sampler works on a float32 copy, which of float32 may be the tensor itself.
        """
        height, vocabulary = logits.shape
        if plan.logit_rows[-1] >= height or not vocabulary:
            raise IndexError("The batch names logits that the step does not have.")
        if not plan.has_grammar and logits.dtype != torch.float32:
            return logits, False
        self._logit_rows.write(plan.logit_rows)
        return logits.index_select(0, self._logit_rows.on_device[: len(plan.logit_rows)]), True

    def add_statistics(
        self, plan: Plan, logits: torch.Tensor, is_copy: bool, tokens: torch.Tensor, counts: torch.Tensor | None
    ) -> None:
        capture, rows, shape = self.capture, len(plan.logit_rows), tokens.shape
        if (planned := (plan, shape, is_copy)) != self._planned:
            self._plan.write(plan.for_kernel(shape, is_copy))
            self._planned = planned
        self.kernels.write_statistics(logits, tokens, counts, self._sheet, rows, capture.logit_rows)
        if not (capture.steps or capture.chunks):
            self._due = time.monotonic() + HOLD_SECONDS
        capture.steps.append(plan.owners)
        capture.logit_rows += rows

    def end_step(self, is_last: bool) -> None:
        """A trace's attention is matched to its tokens step by step, so it leaves at once."""
        capture = self.capture
        if is_last or capture.attention or len(capture.steps) >= HOLD_STEPS or time.monotonic() >= self._due:
            self.flush()

    def flush(self) -> None:
        """Starts the copy of what the rings hold, into pinned memory from torch's cache."""
        capture, device = self.capture, self._states.device
        if capture.logit_rows:
            capture.statistics = self._sheet.out[: capture.logit_rows].to("cpu", non_blocking=True, copy=True)
        if capture.state_slots:
            capture.states = self._states[: len(capture.state_slots)].to("cpu", non_blocking=True, copy=True)
        if capture.chunks:
            capture.peaks = self.scanner.sheet.out[: capture.peak_rows].to("cpu", non_blocking=True, copy=True)
        if (is_copied := capture.logit_rows or capture.attention or capture.chunks) and device.type != "cpu":
            capture.device, capture.copied = device, torch.Event(device)
            capture.copied.record()
        if is_copied or capture.ended:
            self.capture = Capture()
            self._hand_off(capture)

    def discard(self) -> Capture:
        capture, self.capture = self.capture, Capture()
        return capture
