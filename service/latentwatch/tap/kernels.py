"""Which code works out the tokens' statistics. A kernel runs only as it was compiled and checked at start-up."""

from __future__ import annotations

from collections.abc import Hashable

import torch

from latentwatch_kernels import checks
from latentwatch_kernels.entropy import kernel_for, unfused
from latentwatch_kernels.entropy.plans import Kernel, Sheet

VOCABULARY_PADDING = 64  # vLLM's logits are a slice of rows that may be padded to a multiple of this
TOKEN_TYPES = (torch.int32, torch.int64)


class Kernels:
    """Until `check` has passed, and for tensors unlike those that it saw, everything runs in plain torch.

    That holds for logits of another width too, for whose sums a sheet may have no room.
    """

    def __init__(self) -> None:
        self._checked: dict[Hashable, Kernel] = {}

    def check(self, vocabulary: int, like: torch.Tensor) -> None:
        """`like` is one state. Raises if the kernel is wrong, or does not compile, on its device."""
        checked = {}
        for dtype in {like.dtype, torch.float32}:
            for stride in {vocabulary, -(-vocabulary // VOCABULARY_PADDING) * VOCABULARY_PADDING}:
                logits = like.new_empty(2, stride, dtype=dtype)[:, :vocabulary]
                checks.check_entropy(logits)
                checked[_variant(logits)] = kernel_for(like.device.type)
        self._checked = checked

    def write_statistics(
        self,
        logits: torch.Tensor,
        tokens: torch.Tensor,
        counts: torch.Tensor | None,
        sheet: Sheet,
        rows: int,
        first: int,
    ) -> None:
        if counts is not None and counts.shape != tokens.shape[:1]:
            raise IndexError("The step has counts for other requests than it has tokens for.")
        is_usual = tokens.dtype in TOKEN_TYPES and (counts is None or counts.dtype == torch.int32)
        kernel = (is_usual and self._checked.get(_variant(logits))) or unfused.write_statistics
        kernel(logits, tokens.contiguous(), counts if counts is None else counts.contiguous(), sheet, rows, first)


def _variant(values: torch.Tensor) -> Hashable:
    """Everything that Triton specialises on: a tensor that differs in this would be compiled for anew."""
    row_stride, column_stride = values.stride()
    return values.dtype, values.shape[1], row_stride % 16 == 0, column_stride, values.data_ptr() % 16 == 0
