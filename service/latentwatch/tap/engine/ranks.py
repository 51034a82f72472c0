"""Agreement among the ranks of one engine, some of which may have no tap.

A collective would wait for ever on a rank that has none, so this goes through torch.distributed's key-value store.
"""

from __future__ import annotations

import itertools
import time
from typing import Any

import torch.distributed as distributed

_engines = itertools.count()  # a process may start several, one after another, on one store


class Ranks:
    def __init__(self, store: Any = None, rank: int = 0, count: int = 1) -> None:
        self._store, self._rank, self._count = store, rank, count

    @classmethod
    def of_this_process(cls) -> Ranks:
        if not distributed.is_initialized() or distributed.get_world_size() == 1:
            return cls()
        store = distributed.distributed_c10d._get_default_store()
        own = distributed.PrefixStore(f"latentwatch/{next(_engines)}", store)  # type: ignore[attr-defined]
        return cls(own, distributed.get_rank(), distributed.get_world_size())

    def say(self, topic: str, value: str) -> None:
        if self._store:
            self._store.set(f"{topic}/{self._rank}", value)

    def agree(self, topic: str, patience: float) -> bool:
        """Tells whether all have said the same within so many seconds. Every rank gets the first one's answer."""
        if not self._store:
            return True
        keys, deadline = [f"{topic}/{rank}" for rank in range(self._count)], time.monotonic() + patience
        while not (complete := self._store.check(keys)) and time.monotonic() < deadline:
            time.sleep(0.05)
        alike = complete and len({self._store.get(key) for key in keys}) == 1
        return self._store.compare_set(f"{topic}/answer", "", str(alike)) == b"True"
