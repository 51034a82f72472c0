"""Which of an engine's requests are traffic, and the ids that their clients know them by.

Clients choose most of an id, so no id alone keeps a request from being counted.
"""

from __future__ import annotations

import re
from typing import Any

from cachetools import LRUCache

REMEMBERED = 4096  # requests with several choices, whose later ones may wait long in vLLM's queue
_CHOICE = re.compile(r"[0-9]+_(.+-[0-9a-f]{8})", re.DOTALL)  # with n > 1 the children are `0_ID`, `1_ID`...
_RESPONSE = re.compile(r"_[0-9]+(-[0-9a-f]{8})?\Z")  # only /v1/responses lets a client choose how an id begins
_SPEECH = ("transcribe-", "translate-", "rt-")
# What vLLM adds to an id: the choice, the number of a completion's prompt or a response's turn, and a random suffix.
_CHOICE_PREFIX = re.compile(r"\A(0_|[0-9]+_(?=(chatcmpl|cmpl|generate-tokens)-))")
_SUFFIX = re.compile(r"-[0-9a-f]{8}\Z")
_PART = re.compile(r"\A(cmpl-.*)-[0-9]+\Z|\A(resp_.*)_[0-9]+\Z", re.DOTALL)


class Traffic:
    """`has_suffixes` says that vLLM ends each id with random characters, as it does unless it is told not to."""

    def __init__(self, has_suffixes: bool = True) -> None:
        self._has_suffixes = has_suffixes
        self._first_choices: LRUCache[str, str] = LRUCache(REMEMBERED)  # by the parent's id

    def counts(self, new: Any) -> bool:
        """Tells whether a newly scheduled request is one that somebody asked the model to answer."""
        return new.sampling_params is not None and not is_chore(new) and not self._is_later_choice(new.req_id)

    def public_id(self, request_id: str) -> str:
        """Gives the `id` of the HTTP response, or the one that was given offline. vLLM's log has it too."""
        found = _CHOICE_PREFIX.sub("", _SUFFIX.sub("", request_id) if self._has_suffixes else request_id)
        return (part[1] or part[2]) if (part := _PART.match(found)) else found

    def _is_later_choice(self, request_id: str) -> bool:
        """Tells whether a sibling of this request came before it.

        The first choice to come stands for all. Its siblings share a random suffix, which no client can foresee.
        """
        if not (self._has_suffixes and (choice := _CHOICE.fullmatch(request_id))):
            return False
        return self._first_choices.setdefault(choice[1], request_id) != request_id


def is_chore(new: Any) -> bool:
    """Recognises a step of a beam search, and a transcription."""
    sampling = new.sampling_params
    if sampling.max_tokens == 1 and not sampling.detokenize:
        return True
    has_audio = any(feature.modality == "audio" for feature in new.mm_features or ())
    return has_audio and new.req_id.startswith(_SPEECH) and not _RESPONSE.search(new.req_id)
