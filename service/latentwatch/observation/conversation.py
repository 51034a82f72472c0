"""An opaque hint that ties the turns of one conversation together, so that they count as one piece of evidence.

A turn's prompt begins with the previous turn's. Where a clock or a memory has changed that beginning, it still holds
the previous prompt's last turns, in the same place. Only keyed hashes are kept, and they never leave the process.
"""

from __future__ import annotations

import secrets
from typing import Any

import numpy as np
from numpy.typing import NDArray

from latentwatch.observation.marks import Tokens, Turns

OPEN_CONVERSATIONS = 4096
TEMPLATE_TAIL = 4  # closing tokens of a prompt that a chat template may leave out of the next turn
SHORTEST_PROMPT = 12  # shorter ones begin too many unrelated prompts
SHORTEST_TURN = 4
OPENING_TURNS = (1, 2)  # that may change as a conversation goes on: the system prompt, with a template's header or not
LAST_TURNS = 3  # by which a prompt is known again; fewer would join all chats that end in "yes"
LAST_TOKENS = 8  # serve for that where the system prompt and the user's message are one turn
SKIPPED_TURNS = 16  # that may lie between two sampled prompts of a conversation whose beginning changes


class ConversationHints:
    """Each prompt has at most one continuation, so a shared system prompt cannot make all traffic one conversation."""

    def __init__(self) -> None:
        self._key = np.uint64(secrets.randbits(64))
        self._last_turns = np.zeros(OPEN_CONVERSATIONS, np.uint64)  # hash of each conversation's latest prompt
        self._lengths = np.zeros(OPEN_CONVERSATIONS, np.int64)
        self._hints = np.zeros(OPEN_CONVERSATIONS, np.uint64)
        self._seen = np.zeros(OPEN_CONVERSATIONS, np.int64)
        self._endings = np.zeros((len(OPENING_TURNS), OPEN_CONVERSATIONS), np.int64)  # of that prompt's last turns
        self._calls = 0

    def hint(self, tokens: Tokens, turns: Turns = ()) -> int:
        """`turns` are where each turn of the prompt begins and ends."""
        if len(tokens) < SHORTEST_PROMPT:
            return 0
        prefixes = self._prefix_hashes(tokens[:-TEMPLATE_TAIL])
        earlier = np.flatnonzero((self._lengths > 0) & (self._lengths <= len(prefixes) - SHORTEST_TURN))
        matches = earlier[prefixes[self._lengths[earlier] - 1] == self._last_turns[earlier]]
        repeats = np.flatnonzero(self._last_turns == prefixes[-1])
        if repeats.size:
            slot = repeats[0]
        elif matches.size:
            slot = matches[self._lengths[matches].argmax()]
        elif (slot := self._continued(tokens, turns)) is None:
            slot = self._seen.argmin()
            self._hints[slot] = secrets.randbits(64) | 1
        self._calls += 1
        self._last_turns[slot], self._lengths[slot], self._seen[slot] = prefixes[-1], len(prefixes), self._calls
        self._endings[:, slot] = self._hash_endings(tokens, turns, len(turns) - 1) if turns else 0
        return int(self._hints[slot])

    def _continued(self, tokens: Tokens, turns: Turns) -> Any:
        """Returns the slot of the latest prompt that ended where this one has an earlier turn, or None."""
        for turn in range(len(turns) - 2)[::-1][:SKIPPED_TURNS]:  # an answer and a message must follow it
            for known, ending in zip(self._endings, self._hash_endings(tokens, turns, turn), strict=True):
                if (slots := np.flatnonzero(known == ending)).size:
                    return slots[self._seen[slots].argmax()]
        return None

    def _hash_endings(self, tokens: Tokens, turns: Turns, turn: int) -> list[int]:
        """Hashes the last turns up to this one, without each number of opening turns."""
        end = turns[turn][1]
        starts = (turns[max(turn + 1 - LAST_TURNS, min(turn, opening))][0] for opening in OPENING_TURNS)
        texts = (tokens[start if turn else max(start, end - LAST_TOKENS) : end] for start in starts)
        return [hash((int(self._key), turn, np.asarray(text, np.int64).tobytes())) for text in texts]

    def _prefix_hashes(self, tokens: Tokens) -> NDArray[np.uint64]:
        """Running sums of SplitMix64 over (key, position, token)."""
        places = np.arange(len(tokens), dtype=np.uint64) << np.uint64(32)
        mixed = (np.asarray(tokens, np.int64).view(np.uint64) + places) ^ self._key
        mixed = (mixed ^ (mixed >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        mixed = (mixed ^ (mixed >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
        return np.cumsum(mixed ^ (mixed >> np.uint64(31)), dtype=np.uint64)
