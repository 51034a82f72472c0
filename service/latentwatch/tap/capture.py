"""The tap's device work: read the chosen rows and start their copy to the host. Nothing here waits."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np
import torch

from latentwatch.tap.kernels import Kernels
from latentwatch.tap.step import Capture, TappedRequest
from latentwatch_kernels.entropy.plans import to_device


def capture_states(
    capture: Capture, kernels: Kernels, layers: Sequence[torch.Tensor], token_rows: list[int], tokens: int
) -> None:
    """Runs on the main stream, before a drafter or the next step overwrites the layers.

    Only the step's first `tokens` rows are real. The rest pad a CUDA graph, or are left from earlier steps.
    """
    if token_rows[0] < 0 or token_rows[-1] >= min(tokens, *(layer.shape[0] for layer in layers)):
        raise IndexError("The batch names rows that the step does not have.")
    rows = to_device(torch.from_numpy(np.array(token_rows)), layers[-1].device)
    capture.states = _to_host(kernels.gather(layers, rows))


def capture_attention(capture: Capture, buffers: Sequence[torch.Tensor], spans: Mapping[TappedRequest, slice]) -> None:
    """A traced request's rows of a step are consecutive."""
    rows = torch.cat([torch.stack([buffer[span] for buffer in buffers], dim=1) for span in spans.values()])
    capture.attention, start = _to_host(rows), 0
    for request, span in spans.items():
        capture.attention_rows[request] = slice(start, start := start + span.stop - span.start)


def finish_capture(
    capture: Capture, statistics: torch.Tensor | None, counts: torch.Tensor | None, device: torch.device
) -> None:
    """The tokens in the statistics, and their counts, tell which drafts were accepted and where an answer stopped."""
    capture.statistics = None if statistics is None else _to_host(statistics)
    capture.token_counts = None if counts is None else counts.to("cpu", non_blocking=True, copy=True)
    if device.type != "cpu":
        capture.device, capture.copied = device, torch.Event(device)
        capture.copied.record()


def _to_host(values: torch.Tensor) -> torch.Tensor:
    return values.to("cpu", non_blocking=True)  # from a device, into pinned memory from torch's cache
