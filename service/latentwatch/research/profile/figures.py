"""A model's profile. Its JSON is a stored format."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ValidationError

from latentwatch.errors import InputError

MAX_BYTES = 2**22
HEADLINES = ("entropy_floor", "effective_rank", "participation_ratio")


class _Record(BaseModel, allow_inf_nan=False):
    pass


class Estimate(_Record):
    """`value` is normalised as in the paper, and `low` to `high` is its 95% bootstrap interval over prompts."""

    value: float
    low: float
    high: float
    raw: float


class ContextFigures(_Record):
    """At the final layer, for prompts cut to this many tokens."""

    tokens: int
    entropy: Estimate
    effective_rank: Estimate
    participation_ratio: Estimate


class RankFigures(_Record):
    effective_rank: float
    participation_ratio: float
    raw_effective_rank: float
    raw_participation_ratio: float
    top_share: float  # of the variance, in the largest direction


class LayerFigures(RankFigures):
    """At the full context. Layer 0 is the embedding."""

    layer: int
    without_first_token: RankFigures


class TaskScore(_Record):
    score: float
    low: float
    high: float
    chance: float


class MeanTrajectory(_Record):
    """Some answers as a lens reads them, at each layer from the embedding on."""

    answers: int
    depth: float  # the layer from which the top token stays the final one
    probability: list[float]  # of the chosen token
    entropy: list[float]  # in nats


class Mean(_Record):
    value: float
    low: float
    high: float


class DeepFigures(_Record):
    means: dict[str, Mean] = {}  # over prompts, under keys such as `lens_entropy/15`
    unscored: dict[str, int] = {}  # prompts, by signal and cause


class PromptSummary(_Record):
    count: int
    digest: str  # profiles compare only when this is the same
    built_in: bool
    short: int  # below the protocol's least length
    cut: int  # longer than the context


class ModelProfile(_Record):
    format: Literal["latentwatch-profile"]
    version: Literal[1]
    model: str
    revision: str
    entropy_floor: float  # the least over the contexts, divided by ln(vocabulary)
    effective_rank: float  # the greatest over the contexts, divided by min(tokens, hidden size)
    participation_ratio: float  # likewise
    raw: dict[str, float]
    intervals: dict[str, tuple[float, float]]
    max_over_layers: dict[str, float]
    hidden_size: int
    vocabulary: int
    prompts: PromptSummary
    contexts: list[ContextFigures]
    layers: list[LayerFigures]
    spectrum: list[float]  # the final layer's eigenvalues as shares, largest first
    tasks: dict[str, TaskScore] = {}
    task_seed: int | None = None
    deep: DeepFigures = DeepFigures()
    trajectories: dict[str, dict[str, MeanTrajectory]] = {}  # by task, for its `right` answers and its `wrong` ones
    tuned_lens: bool = False  # else the trajectories are through the logit lens

    @property
    def notes(self) -> list[str]:
        """What a reader must know before comparing these figures with others."""
        prompts = self.prompts
        origin = "built-in passages" if prompts.built_in else "prompts"
        notes = [f"From {prompts.count} {origin} (digest {prompts.digest}). Figures compare only on the same prompts."]
        if prompts.short:
            notes.append(f"{prompts.short} are shorter than the protocol asks, since too few were long enough.")
        if prompts.cut:
            notes.append(f"{prompts.cut} were cut to the context of {self.contexts[-1].tokens} tokens.")
        return notes + [f"{count} went unscored for {cause}." for cause, count in self.deep.unscored.items()]


def load_profile(path: Path) -> ModelProfile:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    if len(content) > MAX_BYTES:
        raise InputError(f"{path} is larger than the limit of {MAX_BYTES} bytes for a profile.")
    try:
        # A shell's redirection may have saved it as UTF-16, or with a byte-order mark.
        profile = ModelProfile.model_validate_json(content.decode(json.detect_encoding(content), "replace"))
    except ValidationError as error:
        problem = error.errors()[0]
        cause = f"{'.'.join(map(str, problem['loc'])) or 'it'}: {problem['msg']}"
        raise InputError(f"{path} is not the output of `latentwatch profile --json` ({cause}).") from None
    if not (profile.contexts and profile.layers and profile.raw.keys() & profile.intervals.keys() >= {*HEADLINES}):
        raise InputError(f"{path} is a profile with parts missing.")
    return profile
