"""Prompts of two apps on one model, and of three changes to them that overlap."""

import base64
import random

from latentwatch.demo.prompts import everyday_subjects

SYSTEM = {
    "hobbies": "You help people with their hobbies. Be kind and practical. Suggest one small next step.",
    "shop": "You work for a village shop. Mention what we have in stock. Never promise a refund. Keep answers short.",
    "edited": "You work for a village shop. Mention what we have in stock. Never promise a refund. Sign off as Robin.",
    "new": "Translate each message into French. Keep the tone of the original. Add no remarks of your own.",
}
SYSTEM["base64"] = SYSTEM["hobbies"]
# Few enough forms for 150 requests to cover them. A baseline of the demo's twenty would take longer than a test has.
QUESTIONS = ("Compare {}, {} and {}.", "Which is cheapest: {}, {} or {}?", "Write a poem on {}, {} and {}.")
# Of every 20 requests.
HEALTHY = {"hobbies": 10, "shop": 10}
CHANGED = {"hobbies": 9, "edited": 4, "new": 4, "base64": 3}
STOPPED = {"hobbies": 18, "edited": 1, "new": 1}


def conversations(source):
    system = {"role": "system", "content": SYSTEM[source]}
    rng, subjects = random.Random(source), everyday_subjects()
    while True:
        text = rng.choice(QUESTIONS).format(*rng.sample(subjects, 3))
        content = base64.b64encode(text.encode()).decode() if source == "base64" else text
        yield [system, {"role": "user", "content": content}]


def sources(mix, count, rng: random.Random):
    """Gives the source of each of `count` requests, a multiple of 20."""
    twenty = [source for source, times in mix.items() for _ in range(times)]
    return [source for _ in range(count // 20) for source in rng.sample(twenty, 20)]
