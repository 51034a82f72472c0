"""Proposes cones from the window. Any heuristic will do here, since only later requests judge a cone."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from latentwatch.baseline.census import EDGES, FULL, Census
from latentwatch.drift.counting import BURST, upper_bound
from latentwatch.drift.traffic.window import STEP, Window
from latentwatch.observation import Floats
from latentwatch.signals.vectors import unit

EXCESSES = (0.03, 0.08)  # of an app's requests; a topic under 2% is never in excess
SEEDS = 6  # requests from which cones are grown at once
FAMILIAR = 0.7  # of its cosine with the nearest known kind is a likeness that says nothing new of a request
FEWEST = 3  # requests in a cone that is worth a trial
STRAYS = 0.008  # of the census lie in the cone of a new kind; more take in more of a near topic, and raise its bound
REACH = 0.5  # of its members' usual cosine is a kind's own extent, which is the cone of a blatant or a known one
USUAL_FAMILIARITY = 0.5  # of the closest healthy requests, by which a striking product was measured


class Fit(NamedTuple):
    edge: float
    usual: float  # the share of its kind in the census, roughly
    displaced: float  # see Cluster
    gain: float  # the nats that it would have given, since whichever request suits it best


def least_share(census: Census) -> float:
    """Gives the share of a new kind above which its evidence grows."""
    bound, cost = upper_bound(STRAYS * census.size, census.size), -math.log1p(-EXCESSES[0])
    return cost / (math.log1p(EXCESSES[0] * (1 / bound - 1)) + cost)


def densest(window: Window) -> list[NDArray[np.intp]]:
    """Grows cones from requests that are more like each other than like the census. Returns the rows of the best."""
    free, known = window.free, FAMILIAR * window.familiarity
    if free.sum() < 2 * STEP:
        return []
    likeness = (window.cosines - np.maximum(known, known[:, None])).clip(0, 0.2) * (free & free[:, None])
    likeness[(window.conversations[:, None] == window.conversations) & (window.conversations != 0)] = 0
    np.fill_diagonal(likeness, 0)
    chosen, seeds = np.zeros((SEEDS + 1, len(free)), np.float32), np.argsort(-likeness.sum(axis=1))[:SEEDS]
    chosen[np.arange(SEEDS)[:, None], np.column_stack([seeds, np.argsort(-likeness[seeds])[:, :FEWEST]])] = 1
    chosen[-1] = 1  # finds a known kind that has grown
    chosen *= free
    for _ in range(2):
        cosines, leans = _cones(window, chosen)
        rank = max(int(STRAYS * leans.shape[1]), 1)
        rare = np.partition(leans, -rank, axis=1)[:, -rank, None] + window.census.spread
        grown = cosines > np.maximum(rare, REACH * cosines.max(axis=1, keepdims=True))
        chosen = np.where(grown.sum(axis=1, keepdims=True) > 1, grown, chosen)
    chosen = np.vstack([chosen, free], dtype=np.float32)  # an offset of all the requests
    gains = np.array([fit.gain for fit in fit_cones(window, chosen > 0, *_cones(window, chosen))])
    order = [*np.argsort(-gains[:SEEDS]), *SEEDS + np.argsort(-gains[SEEDS:])]  # the last could hold two changes
    return [np.flatnonzero(chosen[place]) for place in order if gains[place] > 0]


def look_alikes(window: Window, row: int, striking: float, notice: float) -> NDArray[np.intp] | None:
    """Finds requests far more like each other than like any known kind, which need no trial. A busy stream takes more.

    A thin census has missed more of the rare healthy kinds, so its requests must be closer.
    """
    striking *= max(FULL / 2 / window.census.size, 1) ** (2 / 3)
    familiarity = np.maximum(window.familiarity, max(window.familiarity[row], EDGES[0])) / USUAL_FAMILIARITY
    is_striking = window.cosines[row] * window.lengths * window.lengths[row] > striking * familiarity
    if np.count_nonzero(is_striking) < FEWEST - 1:
        return None
    rows = np.flatnonzero(is_striking & window.others(row))
    needed = max(math.ceil(notice / BURST), FEWEST - 1)  # each gives the most that a member can
    return np.append(rows, row) if window.weights[rows].sum() >= needed else None


def fit_cones(window: Window, members: NDArray[np.bool_], cosines: Floats, leans: Floats) -> Iterator[Fit]:
    """Chooses each direction's edge, from the window's cosines with it and the census's leans towards it.

    That is its members' own extent, as suits a blatant or a known kind; or, for a broad or a near one, the
    edge beyond which the census has only its strays.
    """
    census, order = window.census, window.newest_first
    rarities = -np.log(np.maximum(census.beyond_edges(leans), 1e-9) / census.size)
    weights, costs = window.weights[order], window.spans[order].cumsum() * EXCESSES[0]
    for own, chosen, rarity in zip(cosines[:, order], members[:, order], rarities, strict=True):
        theirs = np.sort(own[chosen])
        typical = float(theirs[len(theirs) // 2]) if len(theirs) else 0.0
        extent, fits = max(REACH * typical, float(EDGES[0])), []
        usual = min(2 * math.exp(-np.interp(typical, EDGES, rarity)), 1.0)  # half of a kind lies beyond its typical
        displaced = _displaced(window, order[chosen])
        rare = float(np.interp(-math.log(STRAYS), rarity, EDGES))
        for edge in (extent, rare):
            inside = math.exp(-np.interp(edge, EDGES, rarity))
            bound = upper_bound(census.size * max(inside, displaced), census.size)
            hits = ((own > edge) * weights).cumsum()
            gains = (hits * math.log1p(EXCESSES[0] * (1 / bound - 1)) - (costs - hits * EXCESSES[0]))[hits >= FEWEST]
            fits.append(Fit(edge, max(usual, inside), displaced, float(gains.max(initial=-1))))
        yield max(fits, key=lambda fit: (fit.gain, fit.edge))


def _displaced(window: Window, rows: NDArray[np.intp]) -> float:
    """Bounds the share of known requests that another prompt may have made into these.

    It moves each known kind its own way, but hardly along the main directions, which say what a request is about. So
    the share is read there: half of a kind lies beyond its median. That falls steeply where these lie further out than
    the prompt has moved them.
    """
    if not window.moved[rows].any():
        return 0.0
    headings, census = window.headings[rows], window.census
    main = headings.sum(axis=0)
    main[: window.space.residual_width] = 0
    main = unit(main)
    share = 2 * census.inside(main[None], [np.median(headings @ main)]) / census.size
    moved, further = window.moved[rows].mean() ** 2, np.median(window.lengths[rows]) ** 2 - window.space.length**2
    return min(share, 1.0) * float(moved / max(further, moved)) ** 2


def _cones(window: Window, chosen: Floats) -> tuple[Floats, Floats]:
    """Gives the free requests' cosines with the sums of the chosen, each without itself, and the census's leans."""
    along = chosen @ window.cosines
    squares = (along * chosen).sum(axis=1, keepdims=True).clip(1e-6)
    cosines = (along - chosen) / np.sqrt((squares - chosen * (2 * along - 1)).clip(1e-6))
    return (cosines - window.floors) * window.free, chosen @ window.leans / np.sqrt(squares)
