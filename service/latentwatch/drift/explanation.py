"""Who is behind a `traffic` or `mix` finding, since when, and how they differ."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from latentwatch.baseline.features import SCALARS
from latentwatch.baseline.fingerprint import Baseline
from latentwatch.drift.finding import Explanation, Kind, Movement
from latentwatch.observation import Floats

OFFENDERS_NAMED = 5
PODS_NAMED = 10
STRAY_SHARE = 0.005  # of healthy requests that look like members of any given cluster
NOTABLE = 0.5  # standard deviations
_WHAT = {Kind.TRAFFIC: "are unlike the baseline", Kind.MIX: "are of one kind, which is more than in the baseline"}


class Seen(NamedTuple):
    time: float
    pod: str
    request_id: str


def explain_cluster(
    kind: Kind,
    points: Floats,
    seeds: Floats,
    traits: Floats,
    seen: Sequence[Seen],
    baseline: Baseline,
    earlier: Explanation | None,
) -> Explanation:
    """From the recent requests, oldest first. `seeds` weighs those that raised the finding."""
    affinity, members = _cluster(points, seeds)
    start = _onset(members)
    offenders = start + np.flatnonzero(members[start:])
    share = max(len(offenders) - 1, 1) / max(len(members) - start - 1, 1)  # the first is there by definition
    onset = seen[start].time
    if earlier and earlier.onset < seen[0].time:
        onset = earlier.onset
    typical = offenders[np.argsort(-affinity[offenders])[:OFFENDERS_NAMED]]
    return Explanation(
        summary=f"About {share:.0%} of requests {_WHAT[kind]}.",
        onset=onset,
        share=share,
        moved=_movements(traits[offenders], baseline),
        pods=pod_shares([seen[index].pod for index in offenders]),
        request_ids=[seen[index].request_id for index in typical],
    )


def pod_shares(pods: Sequence[str]) -> dict[str, float]:
    return {pod: count / len(pods) for pod, count in Counter(pods).most_common(PODS_NAMED)}


def _cluster(points: Floats, seeds: Floats) -> tuple[Floats, NDArray[np.bool_]]:
    """Members lie at least 40% of the way from the baseline's mean to the mean of the other members."""
    squares = np.einsum("nd,nd->n", points, points)
    weights = seeds + np.float32(1e-9)
    for _ in range(3):
        affinity = points @ (weights @ points) - weights * squares
        members = affinity >= min(0.4 * (weights @ affinity) / weights.sum(), affinity.max())
        weights = members.astype(np.float32)
        if members.sum() < 2:
            members[seeds.argmax()] = True
            break
    return affinity, members


def _onset(members: NDArray[np.bool_]) -> int:
    """The most likely point at which members began to come more often."""
    places = np.flatnonzero(members)
    before, after = np.arange(len(places)), np.arange(len(places), 0, -1)
    rest = len(members) - places
    early, late = np.clip(before / np.maximum(places, 1), STRAY_SHARE, 0.5), np.minimum(after / (rest + 1), 0.999)
    likelihood = before * np.log(early) + (places - before) * np.log1p(-early)
    likelihood += after * np.log(late) + (rest - after) * np.log1p(-late)
    return int(places[np.where((late > 3 * early) | (before == 0), likelihood, -np.inf).argmax()])


def _movements(traits: Floats, baseline: Baseline) -> list[Movement]:
    calibration = baseline.calibration
    names = [*((name, "") for name in SCALARS), *(("novelty", str(layer)) for layer in baseline.info.layout.layers)]
    gaps = (np.ma.masked_invalid(traits).mean(axis=0) - calibration.trait_means).filled(0)
    sizes = np.abs(gaps) / calibration.trait_deviations
    return [
        Movement(
            names[index][0],
            names[index][1],
            "up" if gaps[index] > 0 else "down",
            f"{np.exp(gaps[index]):.2g} times the baseline's",
        )
        for rank, index in enumerate(np.argsort(-sizes))
        if rank == 0 or sizes[index] >= NOTABLE
    ]
