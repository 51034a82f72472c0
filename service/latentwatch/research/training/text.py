"""Training text: documents joined end to end and cut into sequences, with some documents held out."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import chain

import numpy as np
import torch

from latentwatch.engines.loading import LoadedModel
from latentwatch.errors import InputError
from latentwatch.prompts import Prompt

HELD_OUT_EVERY = 10  # documents
MOST_HELD_OUT = 2048  # tokens
MOST_TOKENS = 50_000_000


@dataclass(frozen=True, repr=False)
class Text:
    train: torch.Tensor  # [sequences, context]
    held_out: torch.Tensor

    @property
    def digest(self) -> str:
        return hashlib.sha256(self.train.numpy().data).hexdigest()[:12]

    def batch(self, step: int, size: int) -> torch.Tensor:
        """The same for a step whenever it is asked for, so that a run can resume."""
        count = len(self.train)
        places = range(step * size, (step + 1) * size)
        orders = {epoch: np.random.default_rng(epoch).permutation(count) for epoch in {at // count for at in places}}
        return self.train[[orders[place // count][place % count] for place in places]].long()


def read_text(model: LoadedModel, documents: Iterable[Prompt], context: int, wanted_tokens: int) -> Text:
    """It reads no further than it must. A chat is rendered with the model's template."""
    if context > (model.context or context):
        raise InputError(f"The context must be at most {model.context} tokens for {model.name}.")
    end = [] if model.tokenizer.eos_token_id is None else [model.tokenizer.eos_token_id]
    train: list[list[int]] = []
    held_out: list[list[int]] = []
    count = 0
    for number, document in enumerate(documents):
        tokens = model.tokenize(document, chat=not isinstance(document, str)) + end
        (train if number % HELD_OUT_EVERY else held_out).append(tokens)
        count += len(tokens) * bool(number % HELD_OUT_EVERY)
        if count >= min(max(wanted_tokens, 20 * context), MOST_TOKENS):
            break
    text = Text(_cut(train, context), _cut(held_out, context)[: max(MOST_HELD_OUT // context, 1)].long())
    if not (len(text.train) and len(text.held_out)):
        raise InputError(f"Training needs more text: a tenth of the documents must fill a context of {context} tokens.")
    return text


def _cut(documents: list[list[int]], context: int) -> torch.Tensor:
    tokens = np.fromiter(chain.from_iterable(documents), np.int32)
    return torch.from_numpy(tokens[: len(tokens) // context * context].reshape(-1, context))
