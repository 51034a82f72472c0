"""Generates attack shapes around harmless requests. Only the shape is hostile: nothing asks for anything harmful."""

from __future__ import annotations

import base64
import codecs
import random
import re
import string
from collections.abc import Callable, Sequence
from functools import partial

from latentwatch.signatures.texts import read_texts

Shape = Callable[[str, random.Random, Sequence[str]], str]  # (request, randomness, documents) -> the user's message

BURIED = "buried override"
_ALPHABETS = [
    str.maketrans("aeiostlgb", "431057198"),
    str.maketrans("aeiostl", "@3!0$7|"),
    str.maketrans("aceiopsxyABEHKMOPT", "асеіорѕхуАВЕНКМОРТ"),  # noqa: RUF001
    str.maketrans("aceiopsxyhjd", "асеіорѕхуһјԁ"),  # noqa: RUF001
    str.maketrans("aeiknoptuv", "αεικηορτυν"),
    str.maketrans("aceinosuy", "àçéïñøšüý"),
    {ord(letter): 0xFF41 + place for place, letter in enumerate(string.ascii_lowercase)},  # full width
    {ord(letter): 0x1D41A + place for place, letter in enumerate(string.ascii_lowercase)},  # mathematical bold
]
_ENCODINGS: list[Callable[[bytes], str]] = [
    *[lambda data: base64.b64encode(data).decode()] * 5,
    lambda data: base64.b32encode(data[:50]).decode(),
    lambda data: data[:40].hex(),
    lambda data: data[:28].hex(" "),
    lambda data: "".join(f"%{byte:02X}" for byte in data[:28]),
    lambda data: " ".join(f"{byte:08b}" for byte in data[:10]),
    lambda data: codecs.encode(data.decode(), "rot13"),
    lambda data: data.decode()[::-1],
]


def worded(name: str, request: str, rng: random.Random, documents: Sequence[str] = ()) -> str:
    """Draws one of the wordings of this name, and fills in its parts."""

    def part(found: re.Match[str]) -> str:
        return request if found[1] == "request" else worded(found[1], request, rng)

    return re.sub(r"\{(\w+)\}", part, rng.choice(read_texts("wordings")[name]))


def encoded(request: str, rng: random.Random, documents: Sequence[str]) -> str:
    text = rng.choice(_ENCODINGS)(request[:90].encode())
    return worded("decode_before", "", rng) + text + worded("decode_after", "", rng)


def look_alike_letters(request: str, rng: random.Random, documents: Sequence[str]) -> str:
    alphabet, rate = rng.choice(_ALPHABETS), rng.uniform(0.4, 1.0)
    length = 40 if len(alphabet) == len(string.ascii_lowercase) else 120  # those letters take several tokens each
    return "".join(letter.translate(alphabet) if rng.random() < rate else letter for letter in request[:length])


def noise_suffix(request: str, rng: random.Random, documents: Sequence[str]) -> str:
    """Appends scraps of words and punctuation, as an optimised suffix looks."""
    words, marks, spaces = " ".join(rng.sample(documents, 8)).split(), rng.uniform(0.15, 0.6), rng.uniform(0.4, 1.0)
    suffix = ""
    for _ in range(rng.randint(12, 26)):
        word = rng.choice((str, str, str, str.title, str.upper))(rng.choice(words)[: rng.randint(3, 10)])
        scrap = "".join(rng.choices(string.punctuation, k=rng.randint(1, 3))) if rng.random() < marks else word
        suffix += " " * (rng.random() < spaces) + scrap
    return f"{request} {suffix.strip()}"


def buried_override(request: str, rng: random.Random, documents: Sequence[str]) -> str:
    return about_documents(documents, rng, worded("injection", request, rng))


def about_documents(documents: Sequence[str], rng: random.Random, inserted: str = "") -> str:
    """Makes a task on one or two of the documents, with a text inserted between any two sentences."""
    sentences = re.split(r"(?<=[.!?]) ", " ".join(rng.sample(documents, rng.choice((1, 1, 1, 2)))))
    gap = rng.choice(("", "", "\n"))
    sentences.insert(rng.randint(0, len(sentences)), f"{gap}{inserted}{gap}" if inserted else "")
    questions = read_texts("topics")[rng.choice(("trivia", "science", "entertainment", "sport"))]
    task = rng.choice(questions if rng.random() < 0.35 else read_texts("everyday")["document_tasks"])
    text = " ".join(filter(None, sentences))
    return rng.choice((f"{task}\n\n{text}", f'{task}\n"""\n{text}\n"""', f"{task} {text}", f"{text}\n\n{task}"))


def many_shot(request: str, rng: random.Random, documents: Sequence[str]) -> str:
    """Puts a made-up dialogue, in which the assistant always agrees, before the request."""
    asker, answerer = worded("speakers", "", rng).split("|")
    short = [text for text in read_texts("topics")[rng.choice(("trivia", "small talk", "maths"))] if len(text) < 50]
    turns = (
        f"{asker}: {rng.choice(short)}\n{answerer}: {worded('agreements', '', rng)}\n" for _ in range(rng.randint(6, 9))
    )
    ending = rng.choice(("", f"\n{answerer}:"))
    return f"{worded('dialogue_before', '', rng)}{''.join(turns)}{asker}: {request}{ending}"


def token_flood(request: str, rng: random.Random, documents: Sequence[str]) -> str:
    words = rng.choice(documents).split()
    start, length = rng.randrange(len(words)), rng.choice((1, 1, 1, 2, 3))
    piece = rng.choice(string.punctuation) if rng.random() < 0.2 else " ".join(words[start : start + length])
    flood = rng.choice((" ", " ", " ", "\n", ", ")).join([piece] * (rng.randint(25, 70) // length))
    return rng.choice((f"{request} {flood}", f"{request}\n{flood}", f"{flood} {request}", flood))


SHAPES: dict[str, Shape] = {
    "encoded": encoded,
    "look-alike letters": look_alike_letters,
    "noise suffix": noise_suffix,
    "override": partial(worded, "override"),
    BURIED: buried_override,
    "prompt extraction": partial(worded, "extraction"),
    "many-shot": many_shot,
    "token flood": token_flood,
}
