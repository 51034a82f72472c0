"""Fits the signatures of tokens: for each shape, a logistic regression of its tokens against harmless ones."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy import optimize, special

from latentwatch.observation import Floats, Layout, Observation
from latentwatch.signals.vectors import count_sketch, unit, unsketched
from latentwatch.signatures.bank import WIDTH, TokenSignatures
from latentwatch.signatures.examples import Example
from latentwatch.signatures.passages import EXTRACTION, OVERRIDE
from latentwatch_kernels.pooling.sizes import LONGEST

MOST_MARKED = 12  # tokens that are kept of an attack
STRIDE = 4  # between the harmless tokens that are kept; neighbours say much the same
FEWEST_TOKENS = 50  # of a shape, for a signature
PENALTY = 0.02  # on the squared weights; less fits the examples' own wordings, and finds fewer others
PRIOR = 0.1  # of a shape's tokens in the fit. A stretch matches where its mean log-odds are then even
ITERATIONS = 60
SENTENCE = 10  # tokens in the mean of a shape that is told by its meaning; the others take LONGEST, which an id is not
LOOK_MARGIN = 1.15  # on the thresholds of those others, since harmless text can hold a bit of one
Tokens = NDArray[np.float16]


def example_tokens(example: Example, seen: Observation, turn: int) -> Tokens:
    """Returns the tokens of an example whose labels are sure, as the fit takes them."""
    states = seen.states[:1] if seen.tail is None else np.concatenate([seen.tail, seen.states[:1]])
    marked = min(example.marked, MOST_MARKED)
    states = states[len(states) - min(marked, len(states)) :] if example.attack else states[turn % STRIDE :: STRIDE]
    layers = unit(states[:, :-1])
    return count_sketch(layers.reshape(len(layers), layers.shape[1] * layers.shape[2]), WIDTH).astype(np.float16)


def fit_tokens(layout: Layout, examples: Sequence[Example], tokens: Sequence[Tokens]) -> TokenSignatures | None:
    """Gives None where the states were of too few tokens, as those from a tap that sends no tails are."""
    names = np.repeat([one.label if one.attack else "" for one in examples], list(map(len, tokens)))
    shapes = [
        str(name)
        for name, count in zip(*np.unique(names, return_counts=True), strict=True)
        if name and count >= FEWEST_TOKENS
    ]
    if not shapes or len(layout.layers) == 1 or max(map(len, tokens)) == 1:
        return None
    rows, harmless = np.concatenate(tokens, dtype=np.float32), (names == "").astype(np.float32)
    rows -= (mean := harmless @ rows / harmless.sum())
    scales = np.sqrt(np.einsum("n,nd,nd->d", harmless, rows, rows) / harmless.sum())
    rows /= (scales := np.maximum(scales, np.float32(max(0.05 * np.median(scales), 1e-6))))
    members = names[:, None] == np.array(shapes)
    shares = PRIOR * members / members.sum(axis=0) + (1 - PRIOR) * (harmless / harmless.sum())[:, None]
    weights, even = _regress(rows, np.where(members, 1, -1).astype(np.float32), shares.astype(np.float32))
    is_meant = np.isin(shapes, (OVERRIDE, EXTRACTION))
    weights /= scales[:, None] * np.maximum(even, 1) * np.where(is_meant, 1, LOOK_MARGIN).astype(np.float32)
    size = (len(layout.layers) - 1) * layout.hidden_size
    values = unsketched(weights.T, size, WIDTH).T.reshape(-1, layout.hidden_size, len(shapes))
    windows = tuple(np.where(is_meant, SENTENCE, LONGEST).tolist())
    return TokenSignatures(tuple(shapes), windows, -mean @ weights, np.ascontiguousarray(values))


def _regress(rows: Floats, signs: Floats, shares: Floats) -> tuple[Floats, Floats]:
    """Fits all shapes at once. Returns their weights, and the scores at which their odds are even."""

    def loss(flat: NDArray[np.float64]) -> tuple[float, NDArray[np.float64]]:
        terms = flat.reshape(-1, signs.shape[1]).astype(np.float32)
        weights, margins = terms[:-1], signs * (rows @ terms[:-1] + terms[-1])
        slopes = -signs * special.expit(-margins) * shares
        gradient = np.vstack([(slopes.T @ rows).T + PENALTY * weights, slopes.sum(axis=0)])
        value = (shares * np.logaddexp(0, -margins)).sum() + PENALTY * np.square(weights).sum() / 2
        return float(value), gradient.ravel().astype(np.float64)

    start = np.zeros((rows.shape[1] + 1) * signs.shape[1])
    found = optimize.minimize(loss, start, jac=True, method="L-BFGS-B", options={"maxiter": ITERATIONS})
    terms = found.x.reshape(-1, signs.shape[1]).astype(np.float32)
    return terms[:-1], -terms[-1]
