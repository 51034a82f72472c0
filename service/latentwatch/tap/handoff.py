"""The bounded queue between the engine's step and the background thread. Neither side takes a lock."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator

import torch

from latentwatch.tap.step import Capture, Item

RESUMED_SIZE = 1024


class Handoff:
    """Carries the items of the steps. Each counter has one writer."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._items: deque[tuple[Item, int]] = deque()
        self._bytes_in = 0
        self._bytes_out = 0
        self._device: torch.device | None = None  # the background thread's

    def offer(self, item: Item) -> bool:
        """False if the queue is full. An empty one takes any item, since the rings bound its size."""
        size = item.size if isinstance(item, Capture) else RESUMED_SIZE
        if self._items and self._bytes_in - self._bytes_out + size > self._capacity:
            return False
        self._bytes_in += size
        self._items.append((item, size))
        return True

    def take_ready(self) -> Iterator[Item]:
        """What is queued now, in order, up to the first capture whose copy is still under way."""
        for _ in range(len(self._items)):
            item, size = self._items[0]
            if isinstance(item, Capture) and item.copied is not None and not self._is_copied(item):
                return
            self._items.popleft()
            self._bytes_out += size
            yield item

    def _is_copied(self, capture: Capture) -> bool:
        """Polls a copy, on its own device.

        A new thread is on device 0, where its first use of an event would make a context of half a gigabyte.
        """
        if capture.device and capture.device != self._device:
            torch.accelerator.set_device_index(capture.device.index)
            self._device = capture.device
        return capture.copied.query()
