"""Defines one model's signatures, and scores requests against them with NumPy alone.

A request's score is the cosine between a signature's direction and the request's offset from its app's mean, both
whitened. So a request that is only unusual scores low, however far out it lies, and an attack scores high even in an
app whose instruction leaves little of the user's text in the last token's state.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from latentwatch.baseline.arrays import Array
from latentwatch.observation import Floats, Layout, Stream, squared_lengths
from latentwatch.observation.spots import Directions
from latentwatch.signals.vectors import count_sketch

MAX_LABELS = 128
MAX_LABEL = 63  # characters, as in a Kubernetes label
MAX_EXAMPLES = 8000
FEWEST_OF_A_LABEL = 5  # examples; a direction made of fewer would come close to storing one
WIDTH = 4096  # wider joined layers are sketched; the fit takes the square of this in memory
NAMED_SHAPE = 1.15  # thresholds, for a cluster to be labelled as a shape; a harmless one must never be
MOST_OFFSET = 0.75  # of a threshold, by which the mean of an app that no baseline knows may lean towards a shape
# In standard deviations of the harmless examples' scores.
NAMED_TOPIC = 2.1  # lower says `unknown` less often, and is wrong more often
LIKELY_TOPIC = 1.2  # below it, an app's own prompt often decides which is nearest
LEAD = 0.5  # of that topic over the next


@dataclass(frozen=True)
class Label:
    name: str
    attack: bool  # or else a topic
    examples: int


@dataclass(frozen=True, repr=False)
class TokenSignatures:
    """The stored form of `Directions`."""

    shapes: tuple[str, ...]
    windows: tuple[int, ...]
    offsets: Array
    values: Array


@dataclass(frozen=True)
class Signatures:
    id: str
    model: str
    revision: str
    layers: tuple[int, ...]
    hidden_size: int
    created: float
    examples: int
    labels: tuple[Label, ...]  # the shapes come first
    mean: Array = field(repr=False)  # [layers * hidden size], of harmless examples
    scales: Array = field(repr=False)
    projection: Array = field(repr=False)  # [sketched size, labels + the columns that measure a length]
    thresholds: Array = field(repr=False)  # [shapes], in standard deviations of the harmless examples' scores
    tokens: TokenSignatures | None = None

    @cached_property
    def directions(self) -> Directions | None:
        """What taps score every token by."""
        return Directions(self.id, **vars(self.tokens)) if self.tokens else None

    @cached_property
    def shapes(self) -> list[str]:
        return [label.name for label in self.labels if label.attack]

    def project(self, prompts: Floats) -> Floats:
        """Projects the last prompt token's states, each layer of length 1. A mean of those projects to the mean."""
        return standardise(prompts, self.mean, self.scales) @ self.projection

    def shape_scores(self, offsets: Floats) -> Floats:
        """Scores projected requests, less their app's mean. From 1, a request matches that shape."""
        return cosines(offsets, len(self.labels))[..., : len(self.shapes)] / self.thresholds

    def bounded(self, mean: Floats) -> Floats:
        """Limits how far a projected mean leans towards any shape, so that a sender of only attacks cannot hide."""
        shapes = len(self.shapes)
        return np.concatenate([np.minimum(mean[:shapes], np.float32(MOST_OFFSET) * self.thresholds), mean[shapes:]])

    def nearest(self, mean: Floats, usual: Floats) -> str:
        """Names the shape or topic of a cluster with these `mean` states in an app with the `usual` ones, or none."""
        cluster, app = self.project(np.array([mean, usual]))
        scores, shapes = cosines(cluster - app, len(self.labels)), len(self.shapes)
        if len(scores) and (top := scores.argmax()) < shapes and scores[top] >= NAMED_SHAPE * self.thresholds[top]:
            return self.shapes[top]
        second, best = np.sort([0, 0, *scores[shapes:]])[-2:]
        is_near = best >= max(NAMED_TOPIC, second + LEAD)
        return self.labels[shapes + scores[shapes:].argmax()].name if is_near else ""

    def topic(self, mean: Floats) -> str:
        """Names what requests with these `mean` states are about, for people to read, or nothing.

        It takes no app's mean off, since that is the topic itself where an app has only one.
        """
        scores = cosines(self.project(mean[None])[0], len(self.labels))[len(self.shapes) :]
        if scores.max(initial=0) < LIKELY_TOPIC:
            return ""
        return "perhaps " * bool(scores.max() < NAMED_TOPIC) + self.labels[len(self.shapes) + scores.argmax()].name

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


def is_label(name: str) -> bool:
    """Tells whether a signature, a rejected incident or an app may have this name."""
    return 0 < len(name) <= MAX_LABEL and name.isprintable() and name == name.strip()


def standardise(prompts: Floats, mean: Floats, scales: Floats) -> Floats:
    """Joins each request's layers, gives every dimension the same spread, and sketches the result to WIDTH."""
    centred = prompts.reshape(len(prompts), -1) - mean
    centred /= scales
    return count_sketch(centred, WIDTH)


def cosines(offsets: Floats, labels: int) -> Floats:
    """Divides the labels' columns by the length that the other columns measure."""
    lengths = np.sqrt(squared_lengths(offsets[..., labels:]))[..., None]
    return offsets[..., :labels] / np.maximum(lengths, np.float32(1e-20))
