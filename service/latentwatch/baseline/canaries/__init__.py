"""The canaries: their texts, the order of a round, what is kept of one, and how it is scored."""

from latentwatch.baseline.canaries.prompts import CANARY_PROMPTS, LONG_CONTEXTS
from latentwatch.baseline.canaries.scoring import (
    FLOAT32_TOLERANCE,
    LEAST_SPREAD,
    TOLERANCE,
    PathScore,
    PathScores,
    canary_scores,
    causes,
    score_paths,
)
from latentwatch.baseline.canaries.script import Canary, Refused, ServingPath, play_round
from latentwatch.baseline.canaries.states import Canaries, CanaryState, collect

__all__ = [
    "CANARY_PROMPTS",
    "FLOAT32_TOLERANCE",
    "LEAST_SPREAD",
    "LONG_CONTEXTS",
    "TOLERANCE",
    "Canaries",
    "Canary",
    "CanaryState",
    "PathScore",
    "PathScores",
    "Refused",
    "ServingPath",
    "canary_scores",
    "causes",
    "collect",
    "play_round",
    "score_paths",
]
