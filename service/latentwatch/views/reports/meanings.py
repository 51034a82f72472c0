"""What a profile's figures and charts mean, for a reader who has not read the paper."""

from __future__ import annotations

from collections.abc import Sequence

from latentwatch.research.profile.figures import HEADLINES, ModelProfile
from latentwatch.util.formats import words

_FIGURES = {
    "entropy_floor": "How unsure the model is of the next token, at the prompt length where it is surest. "
    "0 is certain, and 1 is a blind guess. Within a family of models, the stronger ones tend to be lower.",
    "effective_rank": "The share of the final layer's directions that the states spread over. Low means that a few "
    "directions hold most of the variation. It is no mark of quality, and it depends on the prompts.",
    "participation_ratio": "The same idea with more weight on the largest directions, so it is always the smaller.",
    "ambiguity_choice": "How often the model picks the sense of a word that a hint points to, out of two.",
    "ambiguity_status": "How often it says rightly whether the sentence left that sense open without the hint.",
    "patterns_exact": "How often it continues a sequence of symbols without a mistake.",
    "patterns_f1": "The share of those symbols that it has right, in any order.",
    "lens_probability": "The probability that a layer already gives to the token that came next.",
    "lens_entropy": "How unsure that layer is, in nats.",
    "lens_depth": "The layer from which the likeliest token no longer changes.",
    "lens_divergence": "How much the later layers still change that layer's prediction, in nats.",
    "phi_kl": "How much of each state could not be foreseen from the states before it.",
    "attention_lap_eigval": "How strongly later tokens attend to the one token that draws the most attention.",
    "attention_eigval": "How much a token attends to itself, on average.",
    "attention_log_det": "The mean logarithm of that, which is low when some tokens ignore themselves.",
    "attention_flagged": "The share of texts that the probe takes for wrong answers.",
}
BY_LAYER = (
    "The next charts follow the two ranks from the embedding (depth 0) to the final layer (depth 1). Many models give "
    "each prompt's first token huge values in the middle layers, which makes the solid lines fall to almost 0. The "
    "dashed lines show what the other tokens do. The spectrum is each direction's share of the variation."
)
BY_CONTEXT = (
    "The profile's three figures are the lowest or highest points of these curves, for prompts cut to each length. "
    "Where two models' shaded 95% intervals overlap widely, the difference may be chance."
)
TRAJECTORIES = (
    "A lens shows what the model would predict if it stopped at a layer. Where the curves part, wrong answers are held "
    "less firmly than right ones. Where they run together, the model is as sure when it is wrong."
)


def meanings(profiles: Sequence[ModelProfile]) -> list[tuple[str, str]]:
    """Lists each figure that one of these profiles has, with its meaning."""
    shown = {key.partition("/")[0] for profile in profiles for key in (*HEADLINES, *profile.tasks, *profile.deep.means)}
    return [(words(name), meaning) for name, meaning in _FIGURES.items() if name in shown]
