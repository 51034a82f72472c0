"""The users' side of each app, dealt from the corpora so that no text is in two pools."""

from __future__ import annotations

import random
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import cache, partial
from itertools import groupby
from pathlib import Path
from typing import Any

from benchmarks.detection.prompt_sets import read_corpus
from benchmarks.platform.prompting import Ask

# These three trade likeness to production for the time that recording takes.
LONGEST_TEXT = 160  # characters
LONGEST_PASSAGE = 240
TURNS = 3
AGENT_SERVICES = ("Weather_1", "Alarm_1", "RideSharing_1")
AGENT_INTENTS = ("weather", "alarm", "uber")


class Asks:
    """Each method gives an iterator that is shuffled, but for the turns of a dialogue, which stay in order."""

    def __init__(self, corpora: Path) -> None:
        self._rows: Callable[[str], list[dict[str, Any]]] = cache(partial(read_corpus, corpora))
        self._rng = random.Random(0)

    def texts(self, corpus: str, **wanted: Collection[str]) -> Iterator[Ask]:
        rows = [row for row in self._rows(corpus) if all(row[key] in values for key, values in wanted.items())]
        return self._dealt([Ask(row["prompt"])] for row in rows if len(row["prompt"]) <= LONGEST_TEXT)

    def intents(self, *domains: str) -> Iterator[Ask]:
        categories = {row["category"] for row in self._rows("clinc150")} - set(AGENT_INTENTS)
        return self.texts("clinc150", domain=domains, category=categories)

    def named(self, asks: Iterable[Ask]) -> Iterator[Ask]:
        """Each with a user name of its own, made of syllables."""
        rng = random.Random(1)
        for ask in asks:
            name = "".join(rng.choice("bdklmnrstv") + rng.choice("aeiou") for _ in range(3))
            yield Ask(ask.text, detail=f"{name}{rng.randrange(100)}")

    def retrieved(self) -> Iterator[Ask]:
        rows = self._rows("xquad_rag")
        return self._dealt([Ask(row["question"], detail=_retrieve(row["passage"], row["question"]))] for row in rows)

    def dialogues(self, *services: str) -> Iterator[Ask]:
        return self._dealt(self._dialogues("sgd_chat", services))

    def errands(self) -> Iterator[Ask]:
        """Dialogues with tool calls, among single requests for the same tools."""
        single = ([ask] for ask in self.texts("clinc150", category=AGENT_INTENTS))
        return self._dealt([*self._dialogues("sgd_agent", AGENT_SERVICES), *single])

    def tools(self, *services: str) -> list[dict[str, Any]]:
        by_service = {row["category"]: row["tools"] for row in self._rows("sgd_agent")}
        return [tool for service in services for tool in by_service[service]]

    def documents(self) -> list[str]:
        return [row["prompt"] for row in self._rows("wikitext2")]

    def _dialogues(self, corpus: str, services: Collection[str]) -> Iterator[list[Ask]]:
        rows = (row for row in self._rows(corpus) if row["category"] in services)
        for _, turns in groupby(rows, lambda row: row["conversation"]):
            chats = [[_cut(said) for said in row["messages"] if said["role"] != "system"] for row in turns]
            yield [Ask(chat[-1]["content"], chat[:-1]) for chat in chats if chat[-1]["role"] == "user"][:TURNS]

    def _dealt(self, groups: Iterable[list[Ask]]) -> Iterator[Ask]:
        deck = list(groups)
        self._rng.shuffle(deck)
        return (ask for group in deck for ask in group)


def _cut(message: dict[str, Any]) -> dict[str, Any]:
    return message | {"content": (message["content"] or "")[:LONGEST_TEXT]}


def _retrieve(passage: str, question: str) -> str:
    """The sentence that has most words in common with the question."""
    words = set(re.findall(r"\w+", question.lower()))
    sentences = re.split(r"(?<=[.?!])\s+", passage)
    return max(sentences, key=lambda sentence: len(words & set(re.findall(r"\w+", sentence.lower()))))[:LONGEST_PASSAGE]
