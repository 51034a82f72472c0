"""What the tap knows of requests and steps, in terms that owe nothing to vLLM."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch

from latentwatch.observation import Floats
from latentwatch.tap.tracing import Tracing


@dataclass(slots=True, eq=False, repr=False)
class Request:
    id: str
    prompt_tokens: int
    prompt_token_ids: Sequence[int]  # for the conversation hint and the marks; they never leave the process
    max_tokens: int
    stop_tokens: frozenset[int] = frozenset()
    temperature: float = 0.0
    grammar: bool = False
    adapter: str = ""
    modality: str = "text"
    canary: str = ""
    cached_tokens: int = 0
    tracing: Tracing | None = None
    app: object = None  # whatever the caller gave as its name

    # The engine's thread: bounds on the positions reached, which differ once drafts may have been rejected.
    fewest: int = 0
    most: int = 0
    # The background thread: what has arrived.
    entropies: list[float] = field(default_factory=list)
    states: list[Floats] = field(default_factory=list)
    # Either thread: made into an observation, or lost.
    closed: bool = False


class Batch(NamedTuple):
    """One step's requests. Request i has logit rows `logit_starts[i]` up to `logit_starts[i + 1]`.

    They belong to its last tokens, which end before `token_starts[i + 1]`. There are several with speculation.
    """

    request_ids: Sequence[str]
    token_starts: Sequence[int]
    logit_starts: Sequence[int]
    prefilling: Sequence[bool]  # an unfinished prompt has a logit row too, which predicts nothing


class Rows(NamedTuple):
    """Where one request's rows are in a step's capture."""

    request: Request
    batch_index: int
    logit_rows: int
    first_entropy: int
    first_state: int | None
    attention: slice | None


@dataclass(slots=True, repr=False)
class Capture:
    """One step's rows, on their way to the host."""

    rows: list[Rows]
    entropies: torch.Tensor
    states: torch.Tensor | None  # [rows, layers, hidden size]
    attention: torch.Tensor | None = None  # [rows, layers, queries and keys]
    tokens: torch.Tensor | None = None  # [batch, drafts + 1]: the sampled tokens, then -1
    token_counts: torch.Tensor | None = None  # [batch], where the tokens are not padded with -1
    copied: Any = None  # a device event; None when the copies are already done

    @property
    def size(self) -> int:
        """Bytes, with an allowance for the Python objects and the small tensors."""
        return (
            4096 + 256 * len(self.rows) + sum(part.nbytes for part in (self.states, self.attention) if part is not None)
        )
