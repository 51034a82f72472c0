"""What the tap knows of requests and steps, in terms that owe nothing to vLLM."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch

from latentwatch.observation import Floats
from latentwatch.observation.answer import Sampling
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
    observed: bool = False
    answer_key: int = 0
    # Either thread: all of it has been sent on, or it is lost.
    closed: bool = False


class Resumed(NamedTuple):
    """A preempted request has come back with so many tokens. Any that were sampled beyond those are sampled again."""

    request: TappedRequest
    generated: int


class Batch(NamedTuple):
    """One step's requests. Request i has logit rows `logit_starts[i]` up to `logit_starts[i + 1]`.

    They belong to its last tokens, which end before `token_starts[i + 1]`. There are several with speculation.
    """

    request_ids: Sequence[str]
    token_starts: Sequence[int]
    logit_starts: Sequence[int]
    prefilling: Sequence[bool]  # an unfinished prompt has a logit row too, which predicts nothing


class Rows(NamedTuple):
    """Where one request's rows are in a step's statistics."""

    request: TappedRequest
    batch_index: int
    first: int
    logit_rows: int  # 0 while its prompt is unfinished


@dataclass(slots=True, repr=False)
class Capture:
    """One step's rows, on their way to the host."""

    rows: Sequence[Rows]
    first_states: dict[TappedRequest, int]  # in `states`, for those that have any
    attention_rows: dict[TappedRequest, slice]  # likewise
    states: torch.Tensor | None = None  # [rows, layers, hidden size]
    attention: torch.Tensor | None = None  # [rows, layers, queries and keys]
    statistics: torch.Tensor | None = None  # [rows, columns]; a rejected draft's token is -1, unless there are counts
    token_counts: torch.Tensor | None = None  # [batch]
    device: torch.device | None = None  # None when the copies are already done
    copied: Any = None  # an event of that device

    @property
    def requests(self) -> list[TappedRequest]:
        return [rows.request for rows in self.rows]

    @property
    def size(self) -> int:
        """Bytes, with an allowance for the Python objects and the small tensors."""
        size = 2048 + 128 * len(self.rows)
        size += 0 if self.states is None else self.states.nbytes
        return size + (0 if self.attention is None else self.attention.nbytes)


def requests_in(item: Item) -> list[TappedRequest]:
    if isinstance(item, Capture):
        return item.requests
    return [item.request if isinstance(item, Resumed) else item]


Item = Capture | Resumed | TappedRequest  # what the background thread is handed; a request stands for its end
