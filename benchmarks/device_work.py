"""Counts all that code asks of a device: launches, allocations, copies between host and device, and events.

On torch's meta device, which has shapes but no values, any wait for a value raises too.
"""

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

KINDS = ("launch", "allocation", "copy", "event")
_COPIES = (torch.ops.aten._to_copy.default, torch.ops.aten.copy_.default)


class Counting(TorchDispatchMode):
    """Counts torch's operators. `pinned` has the addresses of the host's storages that a copy may be made from."""

    def __init__(self, work: Counter[str], pinned: set[int] | None = None) -> None:
        super().__init__()
        self._work, self._pinned = work, pinned

    def __torch_dispatch__(self, operator: Any, types: Any, arguments: Any = (), keywords: Any = None) -> Any:
        keywords = keywords or {}
        with self:  # in inference mode, `to` and `contiguous` come whole, and pass for views
            if (result := operator.decompose(*arguments, **keywords)) is not NotImplemented:
                return result
        if operator.is_view:
            return operator(*arguments, **keywords)
        if not operator._schema.is_mutable:
            self._work["allocation"] += 1
        if operator in _COPIES and (keywords.get("non_blocking") or arguments[2:] == (True,)):
            source = arguments[operator._schema.is_mutable]
            is_pinned = self._pinned is None or source.untyped_storage().data_ptr() in self._pinned
            assert source.is_meta or is_pinned, "a copy from pageable memory waits"
            self._work["copy"] += 1
            if source.is_meta:
                return torch.empty(source.shape, dtype=source.dtype, device=keywords["device"])
        elif "empty" not in str(operator):
            devices = {given.device for given in arguments if isinstance(given, torch.Tensor)}
            assert len(devices | {keywords.get("device")} - {None}) <= 1, "a blocking copy"
            self._work["launch"] += 1
        return operator(*arguments, **keywords)


@contextmanager
def counted_device_work() -> Iterator[Counter[str]]:
    """For the meta device. Yields the counts so far. Make the tap within it: a torch without a GPU cannot pin."""
    work: Counter[str] = Counter()
    pinned: set[int] = set()

    def pin(values: torch.Tensor) -> torch.Tensor:
        work["allocation"] += 1
        pinned.add(values.untyped_storage().data_ptr())
        return values

    with (
        patch.object(JITFunction, "run", lambda *_, **__: work.update(["launch"])),
        patch.object(torch, "Event", lambda device: SimpleNamespace(record=lambda: work.update(["event"]))),
        patch.object(torch.Tensor, "pin_memory", pin),
        Counting(work, pinned),
    ):
        yield work
