"""Which code does the tap's device work. A kernel runs only as it was compiled and checked at start-up."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

import torch

from latentwatch_kernels import checks
from latentwatch_kernels.entropy import token_statistics, unfused
from latentwatch_kernels.gather import gather, reference

VOCABULARY_PADDING = 64  # vLLM's logits are a slice of rows that may be padded to a multiple of this
TOKEN_TYPES = (torch.int32, torch.int64)


class Kernels:
    """Until `check` has passed, and for tensors unlike those that it saw, everything runs in plain torch."""

    def __init__(self) -> None:
        self._checked: set[Hashable] = set()

    def check(self, vocabulary: int, layers: int, like: torch.Tensor) -> None:
        """`like` is one state. Raises if a kernel is wrong, or does not compile, on its device."""
        checked = set()
        for dtype in {like.dtype, torch.float32}:
            for stride in {vocabulary, -(-vocabulary // VOCABULARY_PADDING) * VOCABULARY_PADDING}:
                logits = like.new_empty(2, stride, dtype=dtype)[:, :vocabulary]
                checks.check_entropy(logits)
                checked.add(_variant(logits))
        states = [like.new_empty(2, len(like)) for _ in range(layers)]
        checks.check_gather(states)
        self._checked = checked | {tuple(map(_variant, states))}

    def token_statistics(self, logits: torch.Tensor, tokens: torch.Tensor, plan: torch.Tensor) -> torch.Tensor:
        is_checked = _variant(logits) in self._checked and tokens.dtype in TOKEN_TYPES
        return (token_statistics if is_checked else unfused.token_statistics)(logits, tokens, plan)

    def gather(self, layers: Sequence[torch.Tensor], rows: torch.Tensor) -> torch.Tensor:
        return (gather if tuple(map(_variant, layers)) in self._checked else reference.gather)(layers, rows)


def _variant(values: torch.Tensor) -> Hashable:
    """Everything that Triton specialises on: a tensor that differs in this would be compiled for anew."""
    row_stride, column_stride = values.stride()
    return values.dtype, values.shape[1], row_stride % 16 == 0, column_stride, values.data_ptr() % 16 == 0
