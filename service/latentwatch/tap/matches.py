"""On the background thread: from the peaks of all prompts to the scan that the next observation carries."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from cachetools import LRUCache

from latentwatch.observation.scan import MAX_MATCHES, Match, Scan
from latentwatch.observation.spots import Peak, matching, threshold
from latentwatch.tap.step import Capture, TappedRequest
from latentwatch_kernels.pooling.sizes import PEAK, PLACE

REMEMBERED = 1024  # wordings that have matched
WORN = 32  # matches of one wording, after which it takes one place in a scan at most: an app's fixed text may be one


class _Found(NamedTuple):
    times: int  # that its rarest wording has matched before
    request: TappedRequest
    peaks: list[Peak]


@dataclass(repr=False)
class _Pending:
    requests: int = 0
    found: list[_Found] = field(default_factory=list)


class Matches:
    def __init__(self, describe: Callable[[TappedRequest, list[Peak], bool], Match], streams: int) -> None:
        self._describe = describe
        self._pending: LRUCache[str, _Pending] = LRUCache(streams)  # by adapter
        self._wordings: LRUCache[int, int] = LRUCache(REMEMBERED)
        self._sampled: LRUCache[str, list[Peak]] = LRUCache(REMEMBERED)  # by id, until their own observations

    def add(self, capture: Capture) -> None:
        if capture.peaks is None:
            return
        rows = capture.peaks.numpy()
        is_high = (rows[:, PEAK].max(axis=1) >= threshold(0)).tolist()
        for prompt, _, position, first, end, is_last in capture.chunks:
            if any(is_high[first:end]):
                prompt.rows.append(own := rows[first:end].copy())
                own[:, PLACE] += position
            if is_last:
                request = prompt.describe(prompt.arrival)
                pending = self._pending.setdefault(request.adapter, _Pending())
                pending.requests += 1
                if prompt.rows and (
                    peaks := matching(np.vstack(prompt.rows), prompt.directions, request.prompt_tokens)
                ):
                    if prompt.is_sampled:
                        self._sampled[request.id] = peaks
                    else:
                        self._offer(pending, request, peaks)

    def take(self, request: TappedRequest) -> Scan | None:
        """Gives what has been found since the last observation of this sampled request's stream."""
        if not (pending := self._pending.get(request.adapter)):
            return None
        self._pending[request.adapter], own = _Pending(), self._sampled.pop(request.id, None)
        matches = [self._describe(one.request, one.peaks, False) for one in pending.found]
        return Scan(pending.requests, (*matches, *([self._describe(request, own, True)] if own else ())))

    def _offer(self, pending: _Pending, request: TappedRequest, peaks: list[Peak]) -> None:
        """Keeps the requests whose wordings are the rarest."""
        wordings = {hash(tuple(request.prompt_token_ids[peak.start : peak.end])) for peak in peaks}
        times = min(self._wordings.get(wording, 0) for wording in wordings)
        for wording in wordings:
            self._wordings[wording] = self._wordings.get(wording, 0) + 1
        if times < WORN or all(one.times < WORN for one in pending.found):
            found = sorted([*pending.found, _Found(times, request, peaks)], key=lambda one: one.times)
            pending.found = found[: MAX_MATCHES - 1]
