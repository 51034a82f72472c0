"""Defines the summary of a whole answer, and works it out from the statistics of its tokens.

The tap and the embedded engine both make it here. It holds no token id.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from enum import StrEnum

import numpy as np
from numpy.typing import NDArray

from latentwatch_kernels.entropy import columns

MAX_ANSWER_TOKENS = 16_384  # a longer answer is followed this far, and is `unfinished`
EARLY = LATE = 32  # tokens at each end whose entropy is averaged
RECENT = 64  # tokens at the end in which repetition is measured
GRAM = 4  # tokens that must match for a repeat
PERIODS = 8  # that are tried for a loop; with fewer, a loop that repeats within itself goes unseen
COLDEST = 0.01  # vLLM's lowest temperature, which stands in for greedy decoding
MAX_RARITY = 50.0
OUTSIDE_NUCLEUS = 20.0  # times below the mass that top-p cuts off, a token is one that cannot be drawn


class Ending(StrEnum):
    STOP = "stop"  # a stop token
    LIMIT = "limit"  # the request's limit of tokens, or the model's context
    ABORT = "abort"  # the client left, or a stop string matched; a worker cannot tell which
    UNFINISHED = "unfinished"  # it was not followed to its end


@dataclass(frozen=True, slots=True)
class Sampling:
    """The settings that the sampler was given, the server's defaults included."""

    temperature: float = 0.0
    top_p: float = 1.0
    top_k: int = 0  # 0 is all
    min_p: float = 0.0
    repetition_penalty: float = 1.0
    presence_penalty: float = 0.0
    frequency_penalty: float = 0.0
    steered: bool = False  # by a grammar, a logit bias or the like, so that any token may be right


@dataclass(frozen=True, slots=True)
class Answer:
    tokens: int  # the stop token included
    ending: Ending
    sampling: Sampling = Sampling()
    early_entropy: float = 0.0  # in nats, as is the surprisal, from raw logits
    late_entropy: float = 0.0
    surprisal: float = 0.0  # the chosen tokens' mean
    rarity: float = 0.0  # a sound sampler reaches r in at most a share exp(-r) of answers
    stop_is_rarest: bool = False
    greediness: float = 0.0  # standard deviations by which the tokens were likelier than the settings allow
    repetition: float = 0.0  # the share of its last tokens that end a run of GRAM which it has had before
    loop_tokens: int = 0  # at its end, that repeat one stretch; 0 unless that comes three times
    non_finite: int = 0  # positions whose logits held NaN or infinity

    def is_sound(self) -> bool:
        sampling = self.sampling
        settings = (sampling.temperature, sampling.top_p, sampling.top_k, sampling.min_p, sampling.repetition_penalty)
        amounts = (*settings, self.early_entropy, self.late_entropy, self.surprisal, self.rarity, self.repetition)
        signed = (sampling.presence_penalty, sampling.frequency_penalty, self.greediness)
        counted = 1 <= self.tokens <= MAX_ANSWER_TOKENS and min(self.loop_tokens, self.non_finite) >= 0
        return counted and all(0 <= value < 2**32 for value in (*amounts, *map(abs, signed)))


def summarise(statistics: NDArray[np.float32], ending: Ending, sampling: Sampling) -> Answer:
    """Sums up an answer from its tokens' rows of `token_statistics`."""
    tokens = statistics[:, columns.TOKEN].astype(np.int64)
    is_finite = np.isfinite(statistics[:, columns.ENTROPY])
    finite = (statistics if is_finite.all() else statistics[is_finite]).astype(np.float64)
    count, (repetition, loop_tokens) = len(finite), _repeats(tokens)
    if not count:
        return Answer(len(tokens), ending, sampling, non_finite=len(tokens))
    entropies = finite[:, columns.ENTROPY]
    rarities = _rarities(finite, tokens, sampling)
    return Answer(
        len(tokens),
        ending,
        sampling,
        early_entropy=max(float(entropies[:EARLY].mean()), 0.0),
        late_entropy=max(float(entropies[-LATE:].mean()), 0.0),
        surprisal=float(np.clip(-finite[:, columns.LOG_PROBABILITY], 0.0, MAX_RARITY).mean()),
        rarity=min(max(float(rarities.max()) - math.log(count), 0.0), MAX_RARITY),
        stop_is_rarest=bool(ending == Ending.STOP and rarities[-1] == rarities.max() > 0),
        greediness=_greediness(finite, sampling),
        repetition=repetition,
        loop_tokens=loop_tokens,
        non_finite=len(tokens) - count,
    )


def _rarities(statistics: NDArray[np.float64], tokens: NDArray[np.int64], sampling: Sampling) -> NDArray[np.float64]:
    """Gives, for each token, -ln of a bound on the chance of drawing one that is no likelier.

    Top-k, top-p and min-p only make that chance smaller. Penalties can raise it, by at most what they take off a logit.
    """
    if sampling.steered:
        return np.zeros(len(statistics))
    penalty = np.abs(statistics[:, columns.PEAK]) * abs(sampling.repetition_penalty - 1) + abs(
        sampling.presence_penalty
    )
    if sampling.frequency_penalty:
        penalty += abs(sampling.frequency_penalty) * np.unique(tokens, return_counts=True)[1].max()
    if not sampling.temperature:
        return (statistics[:, columns.GAP] - penalty) / COLDEST
    rarities = -np.log(np.maximum(2 * statistics[:, columns.TAIL], 1e-45)) - penalty / max(
        sampling.temperature, COLDEST
    )
    if sampling.top_p < 1:
        rarities[rarities > math.log(OUTSIDE_NUCLEUS / (1 - sampling.top_p))] += MAX_RARITY
    return rarities


def _greediness(statistics: NDArray[np.float64], sampling: Sampling) -> float:
    """Tests the tails, which average a half if the sampler draws at the temperature that it was given.

    Each has a variance of at most (1 - likeliest^3) / 12. Top-p adds at most half of what it cuts off.
    """
    is_plain = not (sampling.steered or sampling.top_k or sampling.min_p or sampling.repetition_penalty != 1)
    if not (is_plain and sampling.temperature) or sampling.presence_penalty or sampling.frequency_penalty:
        return 0.0
    likeliest = statistics[:, columns.LIKELIEST]
    allowed = 0.5 + np.minimum(1 - sampling.top_p, 1 - likeliest) / 2
    return float((statistics[:, columns.TAIL] - allowed).sum() / math.sqrt(((1 - likeliest**3).sum() + 1) / 12))


def _repeats(tokens: NDArray[np.int64]) -> tuple[float, int]:
    """Gives an answer's `repetition` and `loop_tokens`."""
    if len(tokens) <= GRAM:
        return 0.0, 0
    grams = np.zeros(len(tokens) - GRAM + 1, np.int64)
    for offset in range(GRAM):
        grams = grams * 1_000_003 + tokens[offset : offset + len(grams)]  # it wraps around, as a hash may
    firsts = np.unique(grams, return_index=True)[1]
    repetition = 1 - int((firsts >= len(grams) - RECENT).sum()) / min(RECENT, len(grams))
    loop_tokens = 0
    for period in (len(grams) - 1 - np.flatnonzero(grams[:-1] == grams[-1])[-PERIODS:]).tolist():
        breaks = np.flatnonzero(tokens[period:] != tokens[:-period])
        length = len(tokens) - (int(breaks[-1]) + 1 if breaks.size else 0)
        loop_tokens = max(loop_tokens, length * (length >= 3 * period))
    return repetition, loop_tokens
