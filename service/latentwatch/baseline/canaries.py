"""The canary prompts. Baselines store their states by name, so a released prompt's text must never change."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from latentwatch.observation import Floats

TOLERANCE = 0.12  # of the prompts' spread; less would see finer changes, and take bfloat16's rounding for one
FLOAT32_TOLERANCE = 0.03
LEAST_SPREAD = 0.2  # of a state's length

CANARY_PROMPTS = {
    "fact": "Which river flows through Vienna, Budapest and Belgrade?",
    "sum": "A crate holds 24 bottles. How many crates are needed for 300 bottles?",
    "code": "Write a Python function that returns the second largest number in a list.",
    "poem": "Compose four lines about a lighthouse in winter.",
    "advice": "My bread comes out dense every time. What should I change?",
    "translate": "Translate into French: the library closes early on Saturdays.",
    "spanish": "\u00bfCu\u00e1les son las ventajas de viajar en tren?",
    "json": 'Return this as JSON with the keys "item" and "count": three green folders.',
    "summary": "Shorten to one sentence: The meeting moved to Thursday because the room was being painted, "
    "and everyone agreed to bring their own figures.",
    "opinion": "Is it better to learn the piano or the guitar first? Give one reason.",
    "science": "Explain why ice floats on water.",
    "greeting": "Good morning! How are you today?",
}


def stack_round(states: Mapping[str, Floats]) -> Floats | None:
    """Stacks the states to [prompts, layers, hidden size], once every prompt has one."""
    return np.stack([states[name] for name in CANARY_PROMPTS]) if states.keys() >= CANARY_PROMPTS.keys() else None


def canary_scores(reference: Floats, states: Floats, revisions: tuple[str, str]) -> Floats:
    """Scores each layer by how far the median prompt moved. Up to 1, rounding explains it.

    The yardstick is the prompts' distance from their common mean. Rounding grows with a state's length instead, so
    in a layer where all prompts look alike that sets the yardstick.
    """
    spread = np.linalg.norm(reference - reference.mean(axis=0), axis=2).mean(axis=0)
    yardstick = np.maximum(spread, LEAST_SPREAD * np.linalg.norm(reference, axis=2).mean(axis=0))
    tolerance = FLOAT32_TOLERANCE if all(revision.endswith("float32") for revision in revisions) else TOLERANCE
    return np.median(np.linalg.norm(states - reference, axis=2), axis=0) / np.maximum(tolerance * yardstick, 1e-30)
