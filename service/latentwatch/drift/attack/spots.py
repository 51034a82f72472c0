"""Reads the scans that observations carry: the matches of every prompt's tokens, but for apps' own fixed text."""

from __future__ import annotations

from collections.abc import Collection, Iterator

from latentwatch.apps import AppIndex, Prompt, Prompted
from latentwatch.apps.app import OTHER_APPS, WHOLE_STREAM, own_name
from latentwatch.drift.attack.scored import EVERY_TOKEN, Match, Scored
from latentwatch.drift.batch import Batch
from latentwatch.drift.explanation import Member
from latentwatch.observation.scan import Spot
from latentwatch.util.clock import Clock, Moment


class SpotReader:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._requests = 0  # of the stream, that were scored

    def read(self, batch: Batch, index: AppIndex, shapes: Collection[str]) -> Iterator[Scored]:
        """A sample's app stands for the requests that were scored since the last, which is right on average."""
        serials = {request.at.place: request.serial for request in batch.distinct}
        for place, (seen, time) in enumerate(zip(batch.observations, batch.times, strict=True)):
            if not seen.scan:
                continue
            self._requests += seen.scan.requests
            at, member = Moment(place, time), Member(self._requests, self._clock.date(time), seen.source.pod, "")
            yield Scored(EVERY_TOKEN, _app_of(seen, index), at, member, {}, seen.scan.requests)
            for match in seen.scan.matches:
                app = _app_of(Prompt.of(match)._replace(app=own_name(match.app)), index)
                spots = (
                    spot
                    for spot in match.spots
                    if spot.shape in shapes and not _is_fixed(spot, index.fixed.get(app, ()))
                )
                if near := {
                    spot.shape: Match(spot.score, spot.key, spot=spot)
                    for spot in sorted(spots, key=lambda spot: spot.score)
                }:
                    serial = serials.get(place) if match.is_sampled else None
                    yield Scored(EVERY_TOKEN, app, at, member._replace(request_id=match.request_id), near, 0, serial)


def _app_of(request: Prompted, index: AppIndex) -> str:
    return (index.match(request).app or OTHER_APPS) if index.apps else WHOLE_STREAM


def _is_fixed(spot: Spot, fixed: Collection[int]) -> bool:
    return 2 * sum(mark in fixed for mark in spot.marks) >= max(len(spot.marks), 1)
