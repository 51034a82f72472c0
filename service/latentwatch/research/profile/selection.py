"""Which of a file's prompts are profiled."""

from __future__ import annotations

import hashlib
import heapq
import json
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice

from latentwatch.engines.loading import LoadedModel
from latentwatch.errors import InputError
from latentwatch.prompts import Prompt, as_text
from latentwatch.research.profile.passages import built_in_passages

LEAST_LENGTH = 128 / 200  # of the context: the authors' two defaults
FEWEST_LONG = 10  # with fewer long prompts than this, the longest of the others fill up
CHARACTERS_PER_TOKEN = 64  # more than any token has on average, so that a huge prompt is not tokenised whole
MAX_BUILT_IN = 1000


@dataclass(frozen=True)
class Selection:
    texts: list[str]
    built_in: bool
    short: int

    @property
    def digest(self) -> str:
        return hashlib.sha256(json.dumps(self.texts).encode()).hexdigest()[:12]


def select(model: LoadedModel, prompts: Iterable[Prompt] | None, samples: int, context: int) -> Selection:
    """The first `samples` that are long enough, by this model's tokenizer. It reads no further than it must."""
    if prompts is None:
        return Selection(list(islice(built_in_passages(), min(samples, MAX_BUILT_IN))), True, 0)
    long: list[str] = []
    longest_short: list[tuple[int, int, str]] = []
    for place, prompt in enumerate(prompts):
        text = as_text(prompt)[: context * CHARACTERS_PER_TOKEN]
        length = len(model.tokenize(text, chat=False))
        if length >= round(context * LEAST_LENGTH):
            long.append(text)
            if len(long) == samples:
                break
        elif length > 1:
            (heapq.heappush if len(longest_short) < samples else heapq.heappushpop)(
                longest_short, (length, -place, text)
            )
    fillers = heapq.nlargest(samples - len(long), longest_short) if len(long) < FEWEST_LONG else []
    if len(long) + len(fillers) < 2:
        raise InputError("A profile needs at least two prompts of two tokens or more.")
    return Selection(long + [text for *_, text in fillers], False, len(fillers))
