"""Generated requests of several apps on one model, as marks."""

import datetime
import random
from functools import cache
from typing import NamedTuple

from latentwatch.demo.prompts import everyday_prompts
from latentwatch.engines.loading import LoadedModel
from latentwatch.observation.marks import PromptMarker
from latentwatch.prompts import Request
from tests.support.templates import styled_tokenizer

_WORDS = """
river stone market winter lamp harbour field engine letter garden bridge cloud mill road tower island forest
wall carries follows covers shelters crosses feeds old narrow quiet distant bright heavy near under beyond
"""
WORDS = _WORDS.split()
NAMES = [
    f"{first} {last}"
    for first in ("Ana", "Bartholomew", "Chen", "Dmitri", "Eve", "Fatima")
    for last in ("Li", "Okonkwo", "Smith", "Przybylski", "Moreau")
]
SHOP = (
    "You are the support bot of {}. Help customers with their orders, returns and deliveries. "
    "Keep a friendly tone throughout. Never promise a refund before the goods are back. If you do not know, say so."
)
HOUSE = (
    "# ROLE\nYou are an expert {}.\nThink carefully before you begin to write.\n# STEPS\n- {}.\n- {}.\n"
    "# OUTPUT\n- {}.\n- Write plain Markdown and nothing else."
)
SYSTEM = {
    "rag": "Answer from the passages alone. Quote the passage that you used. Keep to three sentences at the most. "
    "If they do not hold the answer, say that you do not know.",
    "chat": "You are a patient companion for people who are learning English. Correct their mistakes gently. "
    "Use short and common words. End each reply with a question of your own.",
    "agent": "You plan journeys for the staff of a small firm. Look things up before you answer. "
    "Prefer trains to planes. Ask before you book anything that cannot be cancelled.",
    "dated": "You are the assistant of a building society. Today is {date}. Never give advice on investments. "
    "Hand any complaint over to a member of staff. The customer's name is {name}.",
    "shop": SHOP.format("Acme"),
    "other shop": SHOP.format("Northwind Traders"),
    "editor": HOUSE.format(
        "in editing essays for a weekly magazine",
        "Read the whole draft twice and note where the argument stumbles",
        "Mend the grammar without changing the writer's voice",
        "Give the mended text first and a list of your changes after it",
    ),
    "cook": HOUSE.format(
        "in planning meals for large families",
        "Work out what is in season and what is already in the cupboard",
        "Choose dishes whose leftovers make the next day's lunch",
        "Give a table of the week and then one shopping list",
    ),
    "lawyer": HOUSE.format(
        "in reading leases on behalf of tenants",
        "Find each clause that moves a cost from the owner to the tenant",
        "Compare the periods of notice with what is usual in the trade",
        "Rank the risks from the gravest down and propose better wording",
    ),
    "router": "Decide which department should handle the message above. Choose from sales, support and legal. "
    "When in doubt, prefer the support desk. Give one word and no explanation of it.",
    "plain": "",
}
TOOLS = [
    {"type": "function", "function": {"name": name, "description": text, "parameters": {"type": "object"}}}
    for name, text in [
        ("trains", "Lists the trains between two stations on a day"),
        ("hotels", "Finds rooms near an address, the cheapest first"),
        ("weather", "Gives the forecast for a town"),
    ]
]


class Seen(NamedTuple):
    marks: tuple
    app: str = ""
    conversation: int = 0
    template: tuple = ()
    numbers: tuple = ()


def read(marker, tokens, name="", conversation=0):
    """What a tap sends of a prompt."""
    return Seen(marker.marks(tokens), name, conversation, marker.template, marker.numbers(tokens, marker.turns(tokens)))


def passage(rng):
    return " ".join(" ".join(rng.choices(WORDS, k=12)).capitalize() + "." for _ in range(3))


PASSAGES = [passage(random.Random(number)) for number in range(40)]


@cache
def _reader(style):
    return LoadedModel("m", "", None, styled_tokenizer(style)), PromptMarker(styled_tokenizer(style))


class Platform:
    def __init__(self, style="own", seed=0):
        self.rng = random.Random(seed)
        self.day = datetime.date(2026, 3, 2)
        self.names = NAMES
        self._model, self._marker = _reader(style)
        self._questions = iter(everyday_prompts(seed=seed))

    def requests(self, app, count, **changes):
        return [self.request(app, **changes) for _ in range(count)]

    def request(self, app, edit=str, shape=str, tools=TOOLS, name=""):
        rng, text = self.rng, shape(next(self._questions))
        system = edit(SYSTEM[app]).format(date=f"{self.day:%A, %B %d, %Y}", name=rng.choice(self.names))
        history = []
        for _ in range(rng.randrange(3) if app in ("chat", "agent") else 0):
            history += [("user", next(self._questions)), ("assistant", "Is there anything else that I can do for you?")]
        if app == "rag":
            found = rng.choices(PASSAGES, [1 / rank for rank in range(1, 41)], k=2)
            text = "Passages:\n{}\n\n{}\n\nQuestion: {}".format(*found, text)
        if app == "router":
            system, text = "", f"{text}\n\n{system}"
        turns = [("system", system)] * bool(system) + history + [("user", text)]
        messages = [{"role": role, "content": content} for role, content in turns]
        if app == "agent" and rng.random() < 0.4:
            call = {"function": {"name": "weather", "arguments": {"town": rng.choice(WORDS)}}}
            result = '{"forecast": "It will stay dry until the evening, with a light wind from the west."}'
            messages += [{"role": "assistant", "tool_calls": [call]}, {"role": "tool", "content": result}]
            if rng.random() < 0.6:
                messages += [{"role": "assistant", "content": "Dry."}, {"role": "user", "content": passage(rng)}]
        tokens = self._model.tokenize(Request(messages, tools if app == "agent" else ()))
        return read(self._marker, tokens, name, rng.getrandbits(63) + 1)
