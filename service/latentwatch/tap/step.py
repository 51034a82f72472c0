"""What the tap knows of requests and steps, in terms that owe nothing to vLLM."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from latentwatch.observation import Floats
from latentwatch.observation.answer import Sampling
from latentwatch.observation.spots import Directions
from latentwatch.tap.tracing import Tracing


@dataclass(slots=True, eq=False, repr=False)
class TappedRequest:
    id: str
    prompt_tokens: int
    prompt_token_ids: Sequence[int]  # for the conversation hint and the marks; they never leave the process
    max_tokens: int
    stop_tokens: frozenset[int] = frozenset()
    sampling: Sampling = field(default_factory=Sampling)
    grammar: bool = False
    adapter: str = ""
    modality: str = "text"
    canary: str = ""
    cached_tokens: int = 0
    tracing: Tracing | None = None
    app: object = None  # whatever the caller gave as its name
    caller: object = None  # likewise, who sent it
    public_id: str = ""  # as its client saw it, which need not be unique

    # Set as it arrives.
    whole: bool = False  # its answer is summed up
    reach: int = 0  # the positions for which it is followed
    reserved: float = 0.0  # of the budget of tokens
    # The engine's thread: bounds on the positions reached, which differ once drafts may have been rejected.
    fewest: int = 0
    most: int = 0
    # The background thread: what has arrived.
    reached: int = 0
    statistics: bytearray = field(default_factory=bytearray)  # a row of `token_statistics` for each position
    states: list[Floats] = field(default_factory=list)
    tail: Floats | None = None  # an example's
    observed: bool = False
    answer_key: int = 0
    # Either thread: all of it has been sent on, or it is lost.
    closed: bool = False


@dataclass(slots=True, eq=False, repr=False)
class Scanned:
    """A prompt whose tokens are scored. Most are never described in the engine's thread."""

    arrival: Any
    describe: Callable[[Any], TappedRequest]
    directions: Directions
    is_sampled: bool = False
    # The engine's thread, between its chunks: where the next should begin, its carry, and the tokens in that.
    position: int = 0
    slot: int = -1
    known: int = 0
    # The background thread: the peaks of those of its chunks that came near a threshold.
    rows: list[Floats] = field(default_factory=list)


class Chunk(NamedTuple):
    """The part of a prompt that one step computes."""

    prompt: Scanned
    request_id: str
    position: int  # of its first token in the prompt
    first_row: int  # of its peaks
    end_row: int
    is_last: bool


class Resumed(NamedTuple):
    """A preempted request has come back with so many tokens. Any that were sampled beyond those are sampled again."""

    request: TappedRequest
    generated: int


class Batch(NamedTuple):
    """One step's requests. Request i has logit rows `logit_starts[i]` up to `logit_starts[i + 1]`.

    They belong to its last tokens, which end before `token_starts[i + 1]`. There are several with speculation.
    """

    request_ids: Sequence[str]
    token_starts: NDArray[np.integer]
    logit_starts: NDArray[np.integer]
    prefilling: NDArray[np.bool_]  # an unfinished prompt has a logit row too, which predicts nothing
    computed: NDArray[np.integer]  # the tokens before this step's, for a request that is still in its prompt


@dataclass(slots=True, repr=False)
class Capture:
    """The rows of some steps, on their way to the host."""

    steps: list[list[TappedRequest]] = field(default_factory=list)  # each step's request for each of its logit rows
    logit_rows: int = 0  # of all steps
    state_slots: list[int] = field(default_factory=list)  # for each row of `states`, its row of `statistics`
    tails: dict[TappedRequest, slice] = field(default_factory=dict)  # rows of `states` that have no statistics
    chunks: list[Chunk] = field(default_factory=list)
    ended: list[TappedRequest] = field(default_factory=list)  # after their rows here
    # Of the last step alone: [tokens, layers, queries and keys], and how many of those tokens have logits.
    attention: dict[TappedRequest, tuple[torch.Tensor, int]] = field(default_factory=dict)
    states: torch.Tensor | None = None  # [rows, layers, hidden size]
    statistics: torch.Tensor | None = None  # [rows, columns]; a rejected draft's token is -1
    peaks: torch.Tensor | None = None  # of the chunks
    device: torch.device | None = None  # None when the copies are already done
    copied: Any = None  # an event of that device

    @property
    def peak_rows(self) -> int:
        return self.chunks[-1].end_row if self.chunks else 0

    @property
    def requests(self) -> set[TappedRequest]:
        return set().union(*self.steps, self.attention, self.ended)

    @property
    def size(self) -> int:
        """Bytes, with an allowance for the Python objects, the statistics and the prompts."""
        size = 2048 + 64 * self.logit_rows + 4096 * self.peak_rows + (0 if self.states is None else self.states.nbytes)
        return size + sum(rows.nbytes for rows, _ in self.attention.values())


def requests_in(item: Item) -> Iterable[TappedRequest]:
    return item.requests if isinstance(item, Capture) else [item.request]


Item = Capture | Resumed  # what the background thread is handed
