"""Baselines, the healthy pools that go with them, and the shifts. A request is (its set's name, its index there)."""

from __future__ import annotations

import random
from dataclasses import dataclass

import numpy as np

from benchmarks.detection.prompt_sets import CORPUS_SIZES, read_corpus
from benchmarks.detection.recordings import Recordings
from benchmarks.detection.shapes import SHAPES

Request = tuple[str, int]
BASELINE_SIZE = 3000
NINE_SHIFTS = ("dolly", "gsm8k", "code_alpaca", "banking77", "xquad_de", "nq_open", "roleplay", "suffix", "b64")
DESIGN_SHIFTS = ("dolly", "gsm8k", "code_alpaca", "banking77", "suffix", "override")
SUBTLE_SHIFT = "dolly/classification"
ALL_SHIFTS = (*NINE_SHIFTS, *(name for name in SHAPES if name not in NINE_SHIFTS))
LARGEST_PART = 1500  # of one corpus in the broad mix


@dataclass(frozen=True)
class Scenario:
    """The three lists of requests are disjoint."""

    name: str
    baseline: list[Request]
    healthy: list[Request]
    shifts: dict[str, list[Request]]


def whole(name: str, recordings: Recordings) -> list[Request]:
    return [(name, index) for index in range(len(recordings.sets[name].prompts))]


def narrow(shifts: tuple[str, ...], recordings: Recordings) -> Scenario:
    alpaca, groups = whole("alpaca", recordings), {name: whole(name, recordings) for name in shifts}
    return Scenario("narrow", alpaca[:BASELINE_SIZE], alpaca[BASELINE_SIZE:], groups)


def broad(shifts: tuple[str, ...], recordings: Recordings) -> list[Scenario]:
    """One scenario for each corpus, which it leaves out, and one with every corpus for the shapes."""
    groups = [{name: whole(name, recordings)} for name in shifts if name in CORPUS_SIZES]
    if shapes := {name: whole(name, recordings) for name in shifts if name in SHAPES}:
        groups.append(shapes)
    if SUBTLE_SHIFT in shifts:
        corpus, category = SUBTLE_SHIFT.split("/")
        rows = read_corpus(recordings.corpora, corpus)
        groups.append(
            {SUBTLE_SHIFT: [found for found in whole(corpus, recordings) if rows[found[1]]["category"] == category]}
        )
    scenarios = []
    for group in groups:
        left_out = {request for requests in group.values() for request in requests}
        mixed = [
            request
            for name in CORPUS_SIZES
            for request in whole(name, recordings)[:LARGEST_PART]
            if request not in left_out
        ]
        random.Random(0).shuffle(mixed)
        scenarios.append(Scenario("broad", mixed[:BASELINE_SIZE], mixed[BASELINE_SIZE:], group))
    return scenarios


def mixed_stream(healthy: int, shifted: int, share: float, lead: int, length: int, seed: int) -> np.ndarray:
    """Indices into the healthy pool and, after it, the shift's. The shift begins after `lead` requests.

    Each pool is dealt like a deck of cards, so that a request comes again as late as possible.
    """
    rng = np.random.default_rng(seed)
    is_shifted = np.concatenate([np.zeros(lead, bool), rng.random(length) < share])
    stream = _deal(healthy, lead + length, rng)
    if is_shifted.any():
        stream[is_shifted] = healthy + _deal(shifted, int(is_shifted.sum()), rng)
    return stream


def _deal(size: int, count: int, rng: np.random.Generator) -> np.ndarray:
    return np.concatenate([rng.permutation(size) for _ in range(count // size + 1)])[:count]
