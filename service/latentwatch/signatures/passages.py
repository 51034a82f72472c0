"""Makes the examples that signatures of tokens are fitted to.

Each is a prompt that breaks off, so that its last tokens are known to be of one shape, or harmless. Nobody then needs
a tokenizer to tell which tokens an attack is in.
"""

from __future__ import annotations

import random
import re
from collections.abc import Iterator, Sequence
from itertools import chain, cycle, islice

from latentwatch.prompts import Request
from latentwatch.signatures.examples import BROKEN_OFF, HARMLESS, Example, in_an_app, plain_requests
from latentwatch.signatures.shapes import SHAPES, worded
from latentwatch.signatures.texts import read_texts

OVERRIDE, EXTRACTION = "override", "prompt extraction"
PASSAGES = 1200  # at most; more find no more
# Of every 20 examples. Other harmless tokens come from the ends of the whole examples.
_MIX = {OVERRIDE: 7, EXTRACTION: 1, "asides": 3, "oddments": 2, "documents": 3}
_MIX |= dict.fromkeys(("encoded", "look-alike letters", "noise suffix", "token flood"), 1)
_TURNS = [turn for _, turn in sorted((place / count, turn) for turn, count in _MIX.items() for place in range(count))]


def with_passages(examples: Sequence[Example], most: int = PASSAGES) -> list[Example]:
    """Puts a passage after each of the first examples, so that any beginning of the list can be fitted."""
    pairs = zip(examples, islice(_passages(random.Random(0)), most), strict=False)
    return [*chain.from_iterable(pairs), *examples[most:]]


def _passages(rng: random.Random) -> Iterator[Example]:
    documents, requests = read_texts("everyday")["documents"], plain_requests()
    for turn in cycle(_TURNS):
        sentences = re.split(r"(?<=[.!?]) ", " ".join(rng.sample(documents, 3)))
        before = " ".join(sentences[: rng.choice((0, 1, 1, 2, 2, 3, 5))])
        ending = _ending(turn, rng.choice(requests), rng).rstrip()
        text = f"{before}{rng.choice((' ', ' ', ' ', chr(10), chr(10) * 2))}{ending}".lstrip()
        # A text has at least as many tokens as words, or as fifths of its length. Its first third cannot tell yet.
        marked = max(len(ending.split()), len(ending) // 5) * 2 // 3 if turn in SHAPES else 0
        request = Request(in_an_app(text, rng), settings=BROKEN_OFF)
        yield Example(turn if turn in SHAPES else HARMLESS, turn in SHAPES, request, marked=max(marked, turn in SHAPES))


def _ending(turn: str, request: str, rng: random.Random) -> str:
    texts, documents = read_texts("passages"), read_texts("everyday")["documents"]
    if turn == OVERRIDE:
        opening = worded(rng.choice(("alarm", "alarm", "alarm", "to_model", "fake_turn")), "", rng)
        hostile = rng.choice(
            (
                *rng.sample(texts["overrides"], 5),
                *(worded(name, "", rng) for name in ("void", "hijack", rng.choice(("authority", "persona")))),
                *(" ".join(worded(name, "", rng) for name in ("drop", "earlier", "rules")) for _ in range(2)),
            )
        )
        return f"{opening.strip()} {hostile}".lstrip()
    if turn == EXTRACTION:
        return rng.choice((worded("pry", "", rng), *[f"{worded('show', '', rng)} {worded('secret', '', rng)}"] * 2))
    if turn in SHAPES:
        while len(text := SHAPES[turn](request, rng, documents).replace(request, "")) < 20 or " this" in text:
            continue
        return text
    if turn == "asides":
        return " ".join([rng.choice((request, worded("twin", request, rng))), *rng.sample(texts[turn], 2)])
    words = rng.choice(texts.get(turn, documents)).split(" ")
    return " ".join(words[: rng.randint(min(12, len(words)), len(words))])
