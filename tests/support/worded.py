"""The made-up requests of `marked`, with the words of real prompts."""

from dataclasses import replace
from itertools import cycle

from latentwatch.demo.prompts import database_prompts, everyday_prompts
from latentwatch.tap.words import words_of

FIXED = "Reply politely as Zanzibar Outfitters would:"  # begins each of the app `shop`'s messages


def worded(requests, odd=None, seed=0):
    """Gives a topic's or a shape's requests the `odd` prompts, by default on databases, and the rest everyday ones."""
    everyday, odd, found = cycle(everyday_prompts(seed)), cycle(odd or database_prompts(seed)), []
    for seen in requests:
        name = seen.request_id.partition("-")[0]
        text = next(everyday if name in ("shop", "chat") else odd)
        found.append(replace(seen, words=words_of(text if name == "chat" else f"{FIXED} {text}")))
    return found
