"""Greedy replies to a task's prompts, and the way that each answer took through the layers."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch

from latentwatch.engines.decoding import Decoding
from latentwatch.engines.loading import LoadedModel
from latentwatch.engines.prefix_cache import PrefixCache
from latentwatch.errors import InputError
from latentwatch.observation.trace import Trace
from latentwatch.research.profile.figures import MeanTrajectory
from latentwatch.research.signals.lens import Lens, Trajectory

BATCH = 25
CACHED_TOKENS = 8192  # of a batch, whose prompts each hold a copy of the demonstrations' keys and values
Progress = Callable[[int], None]


class Reply(NamedTuple):
    beginnings: list[str]  # its text after no token, after one, and so on
    trace: Trace  # at every layer

    @property
    def text(self) -> str:
        return self.beginnings[-1]

    def trajectory(self, lens: Lens, read: Callable[[str], str]) -> Trajectory | None:
        """Follows the tokens that make its answer, which are those that change what `read` finds in the text."""
        places = [n for n, (before, after) in enumerate(pairwise(map(read, self.beginnings))) if before != after]
        tokens = tuple(self.trace.tokens[place] for place in places)
        return lens.trajectory(Trace(self.trace.layers, self.trace.states[places], tokens)) if places else None


@torch.inference_mode()
def replies(
    model: LoadedModel, prompts: Sequence[list[int]], tokens: int, on_progress: Progress = lambda _: None
) -> Iterator[Reply]:
    needed = max(map(len, prompts), default=0) + tokens
    if needed > (model.context or needed):
        raise InputError(f"The tasks need a context of {needed} tokens, which {model.name} lacks; pass --no-tasks.")
    prefixes, stop = PrefixCache(model.network), model.tokenizer.eos_token_id
    size = max(min(BATCH, CACHED_TOKENS // needed), 1)
    for start in range(0, len(prompts), size):
        decoding, chosen, states = Decoding(model.network, prefixes, prompts[start : start + size]), [], []
        for _ in range(tokens):
            output = decoding.forward(hidden_states=True)
            width = output.hidden_states[0].shape[2]  # a few models project their final states to another
            layers = [layer[:, -1] for layer in output.hidden_states if layer.shape[2] == width]
            states.append(torch.stack(layers, 1).float().cpu().numpy())
            chosen.append(output.logits[:, -1].argmax(1, keepdim=True))
            decoding.feed(chosen[-1])
        for row, its_states in zip(torch.cat(chosen, dim=1).tolist(), np.stack(states, 1), strict=True):
            end = row.index(stop) if stop in row else len(row)
            trace = Trace(tuple(range(len(layers))), its_states[:end], tuple(row[:end]))
            yield Reply([model.tokenizer.decode(row[:count]) for count in range(end + 1)], trace)
        on_progress(len(chosen[0]))


def mean_trajectories(found: Sequence[Trajectory | None], right: Sequence[bool]) -> dict[str, MeanTrajectory]:
    """Averages the right answers and the wrong ones. Each answer counts once, however many tokens it has."""
    means = {}
    for side, wanted in (("right", True), ("wrong", False)):
        if kept := [one for one, is_right in zip(found, right, strict=True) if one and is_right == wanted]:
            by_part = (torch.stack([part.float().mean(-1) for part in parts]) for parts in zip(*kept, strict=True))
            probability, entropy, depth, _ = (values.mean(0).tolist() for values in by_part)
            means[side] = MeanTrajectory(answers=len(kept), depth=depth, probability=probability, entropy=entropy)
    return means
