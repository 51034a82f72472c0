"""What the scoring of every prompt's tokens has found. It travels with the sampled requests, and is none of them."""

from __future__ import annotations

from dataclasses import dataclass

from latentwatch_kernels.pooling.sizes import DIRECTIONS

TAIL_TOKENS = 32  # of an example's prompt, whose states are sent
MAX_MATCHES = 8  # that one observation carries
SPOTS_OF_A_SHAPE = 4  # in one prompt


@dataclass(frozen=True, slots=True)
class Spot:
    """A stretch of a prompt that matches a shape."""

    shape: str
    score: float
    token: int  # its last
    turn: str  # the role that speaks there, if that is known
    marks: tuple[int, ...]  # of its phrases, by which an app's fixed text is known
    key: int  # equal for the same words amid the same text, as in a retry or in a conversation's next turn


@dataclass(frozen=True, slots=True, repr=False)
class Match:
    """A request with spots, and what is needed to find its app. The fields are those of an observation."""

    spots: tuple[Spot, ...]
    request_id: str = ""
    is_sampled: bool = False  # it is the request whose observation carries it
    caller: str = ""
    app: str = ""
    marks: tuple[int, ...] = ()
    template: tuple[int, ...] = ()
    numbers: tuple[int, ...] = ()
    conversation: int = 0  # unknown


@dataclass(frozen=True, slots=True, repr=False)
class Scan:
    requests: int  # of this stream and engine, that were scored since its last observation
    matches: tuple[Match, ...] = ()

    def is_sound(self, max_text: int, max_marks: int) -> bool:
        spots = [spot for match in self.matches for spot in match.spots]
        texts = [text for one in self.matches for text in (one.request_id, one.caller, one.app)]
        texts += [text for spot in spots for text in (spot.shape, spot.turn)]
        lists = [marks for one in self.matches for marks in (one.marks, one.template, one.numbers)]
        return (
            len(self.matches) <= MAX_MATCHES
            and len(spots) <= MAX_MATCHES * DIRECTIONS * SPOTS_OF_A_SHAPE
            and all(len(text) <= max_text for text in texts)
            and all(len(marks) <= max_marks for marks in (*lists, *(spot.marks for spot in spots)))
            and all(1 <= spot.score < 1e6 for spot in spots)
        )
