"""Defines one model's signatures, and scores requests against them with NumPy alone."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from latentwatch.baseline.arrays import Array
from latentwatch.observation import Floats, Layout, Stream

MAX_LABELS = 128
MAX_LABEL = 63  # characters, as in a Kubernetes label
MAX_EXAMPLES = 8000  # in one fit, which takes their number squared in memory
FEWEST_OF_A_LABEL = 5  # examples; a direction made of fewer would come close to storing one


@dataclass(frozen=True)
class Label:
    name: str
    attack: bool  # or else a topic
    examples: int


@dataclass(frozen=True)
class Signatures:
    id: str
    model: str
    revision: str
    layers: tuple[int, ...]
    hidden_size: int
    created: float
    examples: int
    labels: tuple[Label, ...]
    directions: Array = field(repr=False)  # [layers * hidden size, labels]

    @property
    def shapes(self) -> list[str]:
        return [label.name for label in self.labels if label.attack]

    def shape_scores(self, prompts: Floats) -> Floats:
        return np.zeros((len(prompts), len(self.shapes)), np.float32)

    def nearest(self, mean: Floats, members: int, usual: Floats) -> str:
        return ""

    def difference(self, stream: Stream, layout: Layout | None = None) -> str:
        """Says why these do not fit that traffic, or returns "". The same weights in another precision do fit."""
        if stream.model != self.model:
            return f"the signatures are for the model {self.model!r}, not {stream.model!r}"
        if stream.revision.partition("-")[0] != self.revision.partition("-")[0]:
            return f"the signatures are for the revision {self.revision!r}, not {stream.revision!r}"
        if layout and (layout.layers, layout.hidden_size) != (self.layers, self.hidden_size):
            found = f"{layout.layers} of size {layout.hidden_size}"
            return f"the signatures are for the layers {self.layers} of size {self.hidden_size}, not {found}"
        return ""
