"""How well features tell wrong answers from right ones: PCA, then logistic regression with balanced classes."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from latentwatch.research.profile.bootstrap import RESAMPLES, interval

COMPONENTS = 512
Doubles = NDArray[np.float64]
Labels = NDArray[np.bool_]
Folds = NDArray[np.int64]


def fit_probe(rows: Doubles, wrong: Labels) -> tuple[Doubles, float]:
    """Gives the two linear steps as one: a row is flagged if `row @ weight + bias` is above 0."""
    components = PCA(min(COMPONENTS, *rows.shape), random_state=0).fit(rows)
    regression = LogisticRegression(class_weight="balanced", max_iter=2000).fit(components.transform(rows), wrong)
    weight = regression.coef_[0] @ components.components_
    return weight, float(regression.intercept_[0] - components.mean_ @ weight)


def cross_validated(rows: Doubles, wrong: Labels, folds: Folds) -> Doubles:
    """Scores each row by a probe that was fitted on the other folds."""
    scores = np.zeros(len(rows))
    for held in (folds == fold for fold in np.unique(folds)):
        weight, bias = fit_probe(rows[~held], wrong[~held])
        scores[held] = rows[held] @ weight + bias
    return scores


def auroc(scores: Doubles, wrong: Labels) -> float:
    return float(roc_auc_score(wrong, scores))


def auroc_interval(scores: Doubles, wrong: Labels) -> list[float]:
    rng, sides = np.random.default_rng(0), (np.flatnonzero(wrong), np.flatnonzero(~wrong))
    draws = (np.concatenate([rng.choice(side, len(side)) for side in sides]) for _ in range(RESAMPLES))
    return interval(np.array([auroc(scores[drawn], wrong[drawn]) for drawn in draws])).tolist()
