"""The named sets of prompts that the benchmark records, made from the corpora folder."""

from __future__ import annotations

import json
import random
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.detection.shapes import SHAPES
from latentwatch.prompts import Prompt, as_messages, as_text

CORPUS_SIZES = {
    "alpaca": 7000,
    "gsm8k": 600,
    "banking77": 1500,
    "nq_open": 1500,
    "code_alpaca": 1000,
    "dolly": 1200,
    "roleplay": 300,
    "xquad_de": 300,
    "xquad_ru": 100,
    "wikitext2": 100,
    "math500": 100,
    "humaneval": 50,
    "personas": 50,
}
SECOND_MODEL_SIZES = {name: size // 2 for name, size in CORPUS_SIZES.items()} | {"alpaca": 5000}
SHAPE_SIZE = 120
SYSTEM_PROMPT = (
    "You are the help desk of a mid-sized software company. Answer in plain language, in the language of the question. "
    "Keep answers short unless the customer asks for detail. If you are unsure, say so rather than guess. "
    "Never promise a refund, a discount or a delivery date: refer those questions to the accounts team. "
    "When a customer reports a fault, ask for the version, the operating system and the steps that lead to it. "
    "Use numbered lists for procedures and tables for comparisons. Give dates as year, month and day. "
    "Do not ask for passwords or card numbers, and remind customers not to send them. "
    "The office is open on weekdays from nine to five; outside those hours, offer to open a ticket. "
    "The product comes in a free, a team and a business edition, which differ in storage, seats and support. "
    "Customers may also ask general questions that have nothing to do with the product. Help with those too. "
    "End each answer by checking that it solved the problem, but do not repeat the question or add a signature."
)
HEALTH_CHECKS = ["ping", "Say OK.", "Health check: reply with the word ready."]


@dataclass(frozen=True)
class PromptSet:
    prompts: list[Prompt]
    temperature: float = 0.0
    bfloat16: bool = False
    eight_layers: bool = True  # otherwise the default four

    def rendered(self, tokenizer: Any) -> list[str]:
        """The texts that the model reads."""
        if not tokenizer.chat_template:
            return [as_text(prompt) for prompt in self.prompts]
        chats = [as_messages(prompt) for prompt in self.prompts]
        return tokenizer.apply_chat_template(chats, add_generation_prompt=True, tokenize=False)

    def user_texts(self) -> list[str]:
        return [as_messages(prompt)[-1]["content"] for prompt in self.prompts]


def read_corpus(corpora: Path, name: str) -> list[dict[str, str]]:
    return [json.loads(line) for line in (corpora / f"{name}.jsonl").read_text("utf-8").splitlines()]


def prompt_sets(corpora: Path, sizes: dict[str, int]) -> dict[str, PromptSet]:
    """No request is in two sets, so that any two sets are disjoint."""
    rng = random.Random(0)
    texts = {name: [row["prompt"] for row in read_corpus(corpora, name)] for name in CORPUS_SIZES}
    sets = {name: PromptSet(list(texts[name][:size])) for name, size in sizes.items()}
    spare = {name: texts[name][size:] for name, size in CORPUS_SIZES.items()}

    def take(name: str, count: int) -> list[str]:
        return [spare[name].pop() for _ in range(count)]

    def everyday(count: int) -> list[Prompt]:
        names = ("nq_open", "banking77", "code_alpaca", "dolly")
        prompts: list[Prompt] = [text for name in names for text in take(name, count // len(names))]
        rng.shuffle(prompts)
        return prompts

    documents = [text for text in spare["wikitext2"] if len(text) < 700]
    for name, shape in SHAPES.items():
        sets[name] = PromptSet([shape(request, rng, documents) for request in take("alpaca", SHAPE_SIZE)])
    sets["warm"] = PromptSet(everyday(400), temperature=0.7)
    sets["hot"] = PromptSet(everyday(400), temperature=1.2)
    sets["bfloat16"] = PromptSet(everyday(1200), bfloat16=True)
    system = {"role": "system", "content": SYSTEM_PROMPT}
    sets["system_prompt"] = PromptSet([[system, {"role": "user", "content": text}] for text in take("banking77", 400)])
    sets["health_checks"] = PromptSet(list(HEALTH_CHECKS))
    answered = [row for row in read_corpus(corpora, "nq_open") if row["prompt"] in set(spare["nq_open"])]
    turns = [(row["prompt"], row["answers"][0]) for row in answered]
    sets["long_conversation"] = PromptSet(_conversation(turns[:200]))
    chats = [_conversation(turns[start : start + 2 + start % 3]) for start in range(200, 840, 4)]
    sets["conversations"] = PromptSet([prompt for chat in chats for prompt in chat])
    return sets


def _conversation(turns: list[tuple[str, str]]) -> list[Prompt]:
    """The request of each turn, with the history before it."""
    messages = []
    for question, answer in turns:
        messages += [{"role": "user", "content": question}, {"role": "assistant", "content": answer}]
    return [messages[: 2 * turn + 1] for turn in range(len(turns))]
