"""Counts what code asks of a GPU, on torch's meta device: that has shapes but no values, so any wait for one raises."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

import torch
import torch._dynamo  # dispatch modes import it, and it needs the real torch.Event
from torch.utils._python_dispatch import TorchDispatchMode
from triton.runtime.jit import JITFunction


class _Device(TorchDispatchMode):
    def __init__(self, work: Counter[str], pinned: list[torch.Tensor]) -> None:
        super().__init__()
        self._work, self._pinned = work, pinned

    def __torch_dispatch__(self, operator: Any, types: Any, arguments: Any = (), keywords: Any = None) -> Any:
        keywords = keywords or {}
        if operator is torch.ops.aten._to_copy.default and "device" in keywords:
            source = arguments[0]
            assert keywords.get("non_blocking"), "a blocking copy"
            assert source.is_meta or any(source is one for one in self._pinned), "a copy from pageable memory waits"
            self._work["copy"] += 1
            return torch.empty(source.shape, dtype=source.dtype, device=keywords["device"])
        if not operator.is_view and "empty" not in str(operator):
            self._work["torch"] += 1
        return operator(*arguments, **keywords)


@contextmanager
def counted_device_work() -> Iterator[Counter[str]]:
    """Yields the counts of Triton launches, torch launches, copies and events. A torch without a GPU cannot pin."""
    work: Counter[str] = Counter()
    pinned: list[torch.Tensor] = []
    with (
        patch.object(JITFunction, "run", lambda *_, **__: work.update(["triton"])),
        patch.object(torch, "Event", lambda device: SimpleNamespace(record=lambda: work.update(["event"]))),
        patch.object(torch.Tensor, "pin_memory", lambda values: pinned.append(values) or values),
        _Device(work, pinned),
    ):
        yield work
