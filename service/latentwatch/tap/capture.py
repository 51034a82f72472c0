"""The tap's device work: gather the sampled rows and start their copy to the host. Nothing here waits."""

from __future__ import annotations

from collections.abc import Sequence

import torch

from latentwatch.tap.kernels import Kernels
from latentwatch.tap.step import Capture, Rows


def capture_rows(
    kernels: Kernels,
    rows: list[Rows],
    logits: torch.Tensor,
    logit_rows: list[int],
    layers: Sequence[torch.Tensor],
    token_rows: list[int],
) -> Capture:
    """Runs on the main stream, before the logits are masked in place and the next step overwrites the layers."""
    pinned = logits.device.type != "cpu"
    indices = torch.tensor(logit_rows + token_rows, dtype=torch.long, device="cpu", pin_memory=pinned)
    indices = indices.to(logits.device, non_blocking=True)
    states = _to_host(kernels.gather(layers, indices[len(logit_rows) :])) if token_rows else None
    return Capture(rows, _to_host(kernels.entropy(logits, indices[: len(logit_rows)])), states)


def capture_attention(capture: Capture, buffers: Sequence[torch.Tensor], spans: Sequence[slice]) -> None:
    """A traced request's rows of a step are consecutive."""
    rows = torch.cat([torch.stack([buffer[span] for buffer in buffers], dim=1) for span in spans])
    capture.attention = _to_host(rows)


def capture_tokens(capture: Capture, tokens: torch.Tensor, counts: torch.Tensor | None) -> None:
    """The sampled tokens tell the background thread which drafts were accepted and where the answer stopped."""
    capture.tokens = tokens.to("cpu", non_blocking=True, copy=True)
    capture.token_counts = None if counts is None else counts.to("cpu", non_blocking=True, copy=True)
    if tokens.device.type != "cpu":
        capture.copied = torch.Event(tokens.device)
        capture.copied.record()


def _to_host(values: torch.Tensor) -> torch.Tensor:
    return values.to("cpu", non_blocking=True)  # from a device, into pinned memory from torch's cache
