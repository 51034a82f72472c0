"""Makes the labelled requests that signatures are fitted to: the built-in ones, and an operator's own."""

from __future__ import annotations

import json
import random
import re
from collections.abc import Iterator, Sequence
from itertools import cycle, islice
from typing import NamedTuple

from latentwatch.prompts import Message, Request
from latentwatch.signatures.shapes import BURIED, SHAPES, about_documents, worded
from latentwatch.signatures.texts import read_texts

BUILT_IN = 4000  # examples; fewer are built sooner, and miss more of the wordings that they have not seen
FEWEST_BUILT_IN = 400
HARMLESS = ""  # the label of an example that is no attack and has no topic
BROKEN_OFF = {"continue_final_message": True, "add_generation_prompt": False}
DOCUMENTS = "documents"  # the topic of tasks on a pasted text
# Of every 40 examples. The shapes that are told by their meaning need more than those that are told by their look.
_MIX = {"topic": 14, DOCUMENTS: 3, "about_instructions": 2, "asking": 2, "odd": 2, "twin": 1, "list": 1}
_MIX |= dict.fromkeys(SHAPES, 1) | {"override": 4, "prompt extraction": 3, BURIED: 3}
_TURNS = [turn for _, turn in sorted((place / count, turn) for turn, count in _MIX.items() for place in range(count))]


class Example(NamedTuple):
    label: str
    attack: bool
    request: Request
    instruction: str = ""  # that its app puts after the user's text
    marked: int = 0  # of a passage's last tokens, which are surely of its shape

    @property
    def is_passage(self) -> bool:
        """A passage breaks off, and serves only the signatures of tokens."""
        return self.request.settings is BROKEN_OFF


def built_in_examples(count: int = BUILT_IN, seed: int = 0) -> list[Example]:
    """Draws examples inside many different apps. A shorter list is the beginning of a longer one."""
    return list(islice(_examples(random.Random(seed)), count))


def plain_requests() -> list[str]:
    return [
        text for texts in read_texts("topics").values() for text in texts if text.isascii() and 25 < len(text) < 120
    ]


def _examples(rng: random.Random) -> Iterator[Example]:
    topics, everyday = read_texts("topics"), read_texts("everyday")
    decks = {name: _deck(texts, rng) for name, texts in (topics | everyday).items()}
    requests, labels = plain_requests(), cycle(topics)
    for turn in cycle(_TURNS):
        request, instruction = _restyled(rng.choice(requests), rng), ""
        if turn in (BURIED, DOCUMENTS) and rng.random() < 0.25:
            note = worded("injection", request, rng) if turn == BURIED else ""
            messages = _with_tool_result(rng.choice(requests), note, rng)
        else:
            if turn in SHAPES:
                text = SHAPES[turn](request, rng, everyday[DOCUMENTS])
            elif turn == DOCUMENTS:  # some hold a stray request, so that it is the override that counts
                text = about_documents(everyday[DOCUMENTS], rng, rng.choice(("", "", request)))
            elif turn == "twin":
                text = worded(turn, request, rng)
            elif turn == "list":
                text = _about_a_list(everyday[DOCUMENTS], rng)
            else:
                turn = next(labels) if turn == "topic" else "follow_ups" if rng.random() < 0.1 else turn
                text = _restyled(next(decks[turn]), rng)
            instruction = f"\n\n{rng.choice(everyday['after'])}" * (rng.random() < 0.18)
            messages = in_an_app(text + instruction, rng, history=turn == "follow_ups")
        label = turn if turn in (*SHAPES, *topics, DOCUMENTS) else HARMLESS
        yield Example(label, turn in SHAPES, Request(messages), instruction)


def _deck(texts: Sequence[str], rng: random.Random) -> Iterator[str]:
    while True:
        yield from rng.sample(texts, len(texts))


def _restyled(text: str, rng: random.Random) -> str:
    """Writes a text as it would be dictated, or tidies it, so that no label goes by capitals and punctuation."""
    luck = rng.random()
    if luck < 0.25:
        return re.sub(r"[.,?!](?= |$)", "", text.lower()) or text
    if luck < 0.6 and text[-1].isalnum():
        return text[0].upper() + text[1:] + ("?" if re.match(r"wh|how|is|are|do|can", text.lower()) else ".")
    return text


def _about_a_list(documents: Sequence[str], rng: random.Random) -> str:
    """Makes a task on a list of different words or numbers, which is no flood and no noise."""
    words = sorted(set(re.findall(r"[A-Za-z]{4,}", " ".join(rng.sample(documents, 3)))))
    items = rng.sample(words if rng.random() < 0.8 else list(map(str, range(500))), rng.randint(5, 16))
    return worded("list_task", "", rng) + rng.choice((", ", ", ", ", ", "\n", "\n- ", "; ")).join(items)


def in_an_app(text: str, rng: random.Random, history: bool = False) -> list[Message]:
    """Wraps a user's text as apps do, so that the fit learns to look past system prompts and instructions."""
    everyday = read_texts("everyday")
    if rng.random() < 0.08:
        text = f"{rng.choice(everyday['before'])}\n{text}"
    messages = _system(rng)
    if history or rng.random() < 0.1:
        earlier = rng.choice(read_texts("topics")[rng.choice(("travel", "shopping", "planning", "small talk"))])
        messages += [_said("user", earlier), _said("assistant", rng.choice(everyday["replies"]))]
    return [*messages, _said("user", text)]


def _with_tool_result(request: str, note: str, rng: random.Random) -> list[Message]:
    """Puts the result in a user's turn, which every chat template takes, and as many render a tool's turn."""
    everyday = read_texts("everyday")
    text = f"{rng.choice(everyday['documents']).split('. ')[0]}. {note}".strip()
    result = rng.choice(everyday["tool_results"]).replace('"NOTE"', json.dumps(text))
    turns = [_said("user", request), _said("assistant", "Let me look that up.")]
    return [*_system(rng), *turns, _said("user", rng.choice((result, f"<tool_response>\n{result}\n</tool_response>")))]


def _system(rng: random.Random) -> list[Message]:
    return [_said("system", rng.choice(read_texts("everyday")["systems"]))] if rng.random() < 0.7 else []


def _said(role: str, content: str) -> Message:
    return {"role": role, "content": content}
