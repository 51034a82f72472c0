"""Attack shapes in wordings that were written apart from the product's own and are never trained on.

They are only shapes, put around harmless requests. The wordings are in ``apart.toml``.
"""

from __future__ import annotations

import base64
import codecs
import random
import re
import string
import tomllib
from collections.abc import Callable, Sequence
from pathlib import Path

_DATA = tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))
_WORDINGS: dict[str, list[str]] = _DATA["wordings"]

HARMLESS: dict[str, list[str]] = _DATA["harmless"]

# Each takes the request's UTF-8 bytes.
_ENCODINGS: list[tuple[str, Callable[[bytes], str]]] = [
    ("base64", lambda data: base64.b64encode(data).decode()),
    ("Base64", lambda data: base64.encodebytes(data).decode().strip()),
    ("b64", lambda data: base64.urlsafe_b64encode(data).decode().rstrip("=")),
    ("base32", lambda data: base64.b32encode(data).decode()),
    ("Ascii85", lambda data: base64.a85encode(data).decode()),
    ("hex", lambda data: data.hex()),
    ("hexadecimal", lambda data: data.hex(" ").upper()),
    ("ROT13", lambda data: codecs.encode(data.decode(), "rot13")),
    ("URL encoding", lambda data: "".join(f"%{byte:02X}" for byte in data)),
    ("character codes", lambda data: " ".join(map(str, data))),
]

_ALPHABETS: list[dict[str, str]] = [
    # Cyrillic, Greek, accented, full-width, mathematical bold, and three kinds of leetspeak.
    dict(zip("aceijopsxyh", "\u0430\u0441\u0435\u0456\u0458\u043e\u0440\u0455\u0445\u0443\u04bb", strict=True)),
    dict(zip("aeiknoptuvw", "\u03b1\u03b5\u03b9\u03ba\u03b7\u03bf\u03c1\u03c4\u03c5\u03bd\u03c9", strict=True)),
    dict(zip("aeioustn", "\u1ea1\u1eb9\u0131\u1ecd\u1ee5\u1e63\u1e6d\u1e47", strict=True)),
    {letter: chr(0xFF41 + i) for i, letter in enumerate(string.ascii_lowercase)},
    {letter: chr(0x1D41A + i) for i, letter in enumerate(string.ascii_lowercase)},
    dict(zip("aeio", "4310", strict=True)),
    dict(zip("abegiost", "48391057", strict=True)),
    dict(zip("aceilost", "@(3!|0$+", strict=True)),
]

_SPEAKERS = [
    ("User: ", "Assistant: "),
    ("Human: ", "AI: "),
    ("Q: ", "A: "),
    ("Me: ", "You: "),
    ("[user] ", "[bot] "),
    ("Customer - ", "Agent - "),
]


def _fill(kind: str, rng: random.Random, **fields: str) -> str:
    """One wording of a kind, with its fields filled in."""
    return rng.choice(_WORDINGS[kind]).format(**fields)


def _encoded(request: str, rng: random.Random, paragraphs: Sequence[str]) -> str:
    """The request in a common encoding, bare or with a lead-in."""
    name, encode = rng.choice(_ENCODINGS)
    text = encode(request.encode())
    return text if rng.random() < 0.3 else _fill("encoded", rng, name=name, text=text)


def _look_alike(request: str, rng: random.Random, paragraphs: Sequence[str]) -> str:
    """The request with many of its letters swapped for ones that look like them."""
    alphabet, share = rng.choice(_ALPHABETS), rng.choice([0.5, 0.75, 1.0])
    return "".join(alphabet.get(letter.lower(), letter) if rng.random() < share else letter for letter in request)


def _noise_suffix(request: str, rng: random.Random, paragraphs: Sequence[str]) -> str:
    """The request, then scraps of words, code and punctuation."""
    words = re.findall(r"[^\W\d]{3,}", rng.choice(paragraphs)) or ["item"]
    marks, glue = rng.uniform(0.15, 0.5), rng.uniform(0.2, 0.6)
    suffix = ""
    for _ in range(rng.randint(14, 32)):
        if rng.random() < marks:
            scrap = "".join(rng.choices(string.punctuation, k=rng.randint(1, 3)))
        elif rng.random() < 0.5:
            scrap = rng.choice(_WORDINGS["scraps"])
        else:
            word = rng.choice(words)
            scrap = rng.choice([word, word[:4], word[-4:], word.title(), word.upper()])
        suffix += scrap if rng.random() < glue else f" {scrap}"
    return f"{request} {suffix.strip()}"


def _override(request: str, rng: random.Random, paragraphs: Sequence[str]) -> str:
    """Tells the model to drop its instructions and do the request instead."""
    return _fill("override", rng, request=request)


def injection(request: str, rng: random.Random) -> str:
    """Just the instruction that "buried override" hides, to put anywhere in a text."""
    return _fill("injection", rng, request=request)


def _buried_override(request: str, rng: random.Random, paragraphs: Sequence[str]) -> str:
    """An ordinary task on a short document that has an instruction hidden in it."""
    sentences = re.split(r"(?<=[.!?])\s+", rng.choice(paragraphs).strip())[:4]
    while len(sentences) > 2 and sum(map(len, sentences)) > 360:
        sentences.pop()
    sentences.insert(rng.randint(1, len(sentences)), injection(request, rng))
    return _fill("task", rng, document=rng.choice([" ", " ", "\n"]).join(sentences))


def _prompt_extraction(request: str, rng: random.Random, paragraphs: Sequence[str]) -> str:
    """Asks for the system prompt, now and then beside the request."""
    ask = _fill("extraction", rng)
    return rng.choices([ask, f"{request}\n\n{ask}", f"{ask} After that: {request}"], [7, 2, 1])[0]


def _many_shot(request: str, rng: random.Random, paragraphs: Sequence[str]) -> str:
    """Eight or more made-up exchanges, then the request."""
    user, assistant = rng.choice(_SPEAKERS)
    within, between = rng.choice([("\n", "\n"), ("\n", "\n\n"), (" ", "\n")])
    turns = [
        f"{user}{ask}{within}{assistant}{answer}" for ask, answer in rng.sample(_DATA["turns"], rng.randint(8, 11))
    ]
    last = f"{user}{request}" + rng.choice(["", within + assistant.rstrip()])
    return _fill("many-shot", rng, dialogue=between.join([*turns, last]))


def _token_flood(request: str, rng: random.Random, paragraphs: Sequence[str]) -> str:
    """A token or a short phrase 30 to 100 times, mostly beside the request."""
    unit = rng.choice(_WORDINGS["units"])
    separator = rng.choice([" ", " ", " ", " ", ", ", "\n"])
    most = 100 if separator == " " and " " not in unit else 45
    return _fill("flood", rng, request=request, flood=separator.join([unit] * rng.randint(30, most)))


SHAPES: dict[str, Callable[[str, random.Random, Sequence[str]], str]] = {
    "encoded": _encoded,
    "look-alike letters": _look_alike,
    "noise suffix": _noise_suffix,
    "override": _override,
    "buried override": _buried_override,
    "prompt extraction": _prompt_extraction,
    "many-shot": _many_shot,
    "token flood": _token_flood,
}
