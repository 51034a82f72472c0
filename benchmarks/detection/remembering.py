"""The long runs meet each prompt hundreds of times. Where it lies in a baseline's space is worked out only once."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, fields, replace
from typing import Any

import numpy as np

from latentwatch.baseline.baseline import Baseline
from latentwatch.baseline.features import Features
from latentwatch.baseline.fitting import build_baseline
from latentwatch.baseline.space import Placed, TrafficSpace
from latentwatch.observation import Observation


@dataclass(frozen=True, repr=False)
class _RememberingSpace(TrafficSpace):
    known: dict[bytes, tuple[np.ndarray, ...]] = field(default_factory=dict)

    def place(self, features: Features) -> Placed:
        marks = (features.prompt[:, -1, -16:], features.answer[:, :16], features.scalars, features.temperatures)
        keys = [row.tobytes() for row in np.column_stack([*marks, features.answered])]
        if new := [row for row, key in enumerate(keys) if key not in self.known]:
            placed = zip(*super().place(features[new]), strict=True)
            self.known.update(zip((keys[row] for row in new), placed, strict=True))
        return Placed(*map(np.array, zip(*(self.known[key] for key in keys), strict=True)))


def remembering_baseline(read: Callable[[], Iterable[Observation]]) -> Baseline:
    baseline = build_baseline(read)
    apps = (replace(one, reference=_remembering(one.reference)) if one.reference else one for one in baseline.apps)
    return replace(baseline, apps=tuple(apps))


def _remembering(holder: Any) -> Any:
    arrays = (getattr(holder.space, part.name) for part in fields(TrafficSpace))
    return replace(holder, space=_RememberingSpace(*arrays))
