"""How much room the tap has on the device. All of it is taken at start-up, and none depends on a step's tokens."""

from __future__ import annotations

import math
from typing import NamedTuple

from latentwatch.observation.scan import TAIL_TOKENS
from latentwatch.tap.sampling import MEMORY

MAX_LOGIT_ROWS = 1024  # that are read in one step
FEWEST_STATE_ROWS = 64
DRAFT_STATE_ROWS = 192  # drafts add rows up to this many. Beyond that, fewer requests are sampled at once
BURST_SHARE = 0.8  # of the room for states. The rest is for canaries, and for requests that began a little earlier


class Sizes(NamedTuple):
    vocabulary: int
    state_rows: int  # tokens whose states one step can keep; an example takes TAIL_TOKENS
    logit_rows: int
    followed: int  # requests under way
    burst: float  # requests that may be sampled at once

    @classmethod
    def of(cls, vocabulary: int, sample_rate: float, max_requests: int, drafts: int = 0) -> Sizes:
        """`max_requests` are in one step, each with up to so many drafts."""
        each = drafts + 1
        wanted = max(2 ** math.ceil(math.log2(sample_rate * MEMORY / BURST_SHARE)), FEWEST_STATE_ROWS)
        followed = max(MAX_LOGIT_ROWS // each, 2)
        logit_rows = min(max_requests, followed) * each
        state_rows = min(max(wanted, min(wanted * each, DRAFT_STATE_ROWS), each), logit_rows)
        burst = math.inf if state_rows == logit_rows else BURST_SHARE * (state_rows // each)
        with_tail = min(logit_rows + TAIL_TOKENS, FEWEST_STATE_ROWS)
        return cls(vocabulary, max(state_rows, with_tail), logit_rows, followed, burst)
