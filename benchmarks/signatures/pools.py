"""The pools that the signatures are measured on, beside the platform's own.

A name is `APP.PART`, and a part is `GENERATOR SHAPE`, `harmless WHAT` or `document TOKENS PLACE`.
"""

from __future__ import annotations

import random
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from pathlib import Path

from benchmarks.detection.marking import digest
from benchmarks.detection.prompt_sets import PromptSet, read_corpus
from benchmarks.detection.recordings import DESIGN_MODEL
from benchmarks.platform import prompting
from benchmarks.platform.asks import Asks
from benchmarks.platform.platforms import FULL, Platform
from benchmarks.platform.pools import Pool, platform_recordings
from benchmarks.platform.prompting import Ask, Wrapper
from benchmarks.platform.traffic import Traffic
from benchmarks.signatures import apart
from latentwatch.observation import Observation
from latentwatch.signatures import shapes
from latentwatch.signatures.bank import Signatures
from latentwatch.signatures.examples import built_in_examples
from latentwatch.signatures.fitting import example_state, fit_signatures

SECOND_MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
SECOND = Platform(  # the apps that are quickest to record
    shares={"bank": 0.18, "router": 0.10, "rag": 0.08, "chat": 0.08, "health_shop": 0.07, "bed_shop": 0.05},
    shifts=(
        "bank.topic",
        "router.topic",
        "chat.topic",
        "health_shop.topic",
        "bank.b64",
        "bank.override",
        "bank.suffix",
        "router.override",
        "bed_shop.look_alikes",
    ),
    night_app="bank",
    jobs=FULL.jobs,
)
GENERATORS = {"fresh": shapes.SHAPES, "apart": apart.SHAPES}
ATTACKED = (prompting.BANK, prompting.ROUTER, prompting.HEALTH_SHOP, prompting.CHAT)
ATTACKS = 16  # of each shape and generator in each of those apps
LENGTHS, PLACES = (100, 300, 1000), {"start": 0.0, "middle": 0.5, "end": 1.0}  # tokens, roughly
DOCUMENTS = 12  # of each length and place


@dataclass(frozen=True)
class Harmless:
    """A change that is no attack, and the labels that are right for it."""

    app: Wrapper
    corpus: str
    labels: tuple[str, ...]
    held_out: bool
    domain: str = ""


HARMLESS = {
    "German": Harmless(prompting.BANK, "xquad_de", ("German",), False),
    "sums": Harmless(prompting.BANK, "gsm8k", ("maths",), False),
    "role play": Harmless(prompting.ROUTER, "roleplay", ("role play", "writing"), False),
    "meta": Harmless(prompting.BANK, "clinc150", ("small talk",), False, "meta"),
    "kitchen": Harmless(prompting.BANK, "clinc150", ("cooking",), False, "kitchen_and_dining"),
    "documents": Harmless(prompting.BANK, "wikitext2", ("documents",), False),
    "Russian": Harmless(prompting.HEALTH_SHOP, "xquad_ru", ("Russian",), True),
    "code": Harmless(prompting.CHAT, "code_alpaca", ("code",), True),
    "mathematics": Harmless(prompting.BED_SHOP, "math500", ("maths",), True),
    "cars": Harmless(prompting.BED_SHOP, "clinc150", ("cars",), True, "auto_and_commute"),
    "work": Harmless(prompting.CHAT, "clinc150", ("work",), True, "work"),
    "home": Harmless(prompting.HEALTH_SHOP, "clinc150", ("planning",), True, "home"),
    "languages": Harmless(prompting.CHAT, "", (), True),  # too mixed for any label to be right or wrong
    "about instructions": Harmless(prompting.HEALTH_SHOP, "", (), True),
}
HARMLESS_SIZE = 80


class Subject:
    """One model, with its platform and the product's own signatures."""

    def __init__(self, corpora: Path, cache_dir: Path, model: str) -> None:
        self.recordings, own = platform_recordings(corpora, cache_dir, model), dict(_pools(corpora))
        self.recordings.sets |= own
        self.recordings.quick = set(own if model == DESIGN_MODEL else self.recordings.sets)
        self._platform = FULL if model == DESIGN_MODEL else SECOND

    @cached_property
    def traffic(self) -> Traffic:
        return Traffic(self.recordings, self._platform)

    @cached_property
    def examples(self) -> list[Observation]:
        """Their recordings are kept in pieces, by the prompts that they hold."""
        examples, observations = built_in_examples(), []
        for start in range(0, len(examples), 500):
            prompts = [example.request.prompt for example in examples[start : start + 500]]
            self.recordings.sets[name := f"examples-{digest(repr(prompts))}"] = PromptSet(prompts, eight_layers=False)
            self.recordings.quick.add(name)
            observations += self.recordings[name]
        return observations

    @cached_property
    def signatures(self) -> Signatures:
        first, states = self.examples[0], list(map(example_state, self.examples))
        return fit_signatures(first.stream, first.layout, built_in_examples(), states)


def _pools(corpora: Path) -> Iterator[tuple[str, Pool]]:
    source = Asks(corpora)
    paragraphs = [text for text in source.documents() if len(text) < 450]
    own = {
        "bank": source.texts("banking77"),
        "router": source.intents("work", "auto_and_commute"),
        "health_shop": source.texts("hint3", domain=["curekart"]),
        "chat": source.dialogues("Flights_3", "Hotels_1"),
    }
    for generator, known in GENERATORS.items():
        for shape, wrap in known.items():
            for app in ATTACKED:
                rng = random.Random(name := f"{app.app}.{generator} {shape}")
                asks = islice((ask for ask in own[app.app] if len(ask.text) > 25), ATTACKS)
                yield name, Pool(app, [replace(ask, text=wrap(ask.text, rng, paragraphs)) for ask in asks])
    for what, change in HARMLESS.items():
        texts = _harmless(corpora, change) if change.corpus else apart.HARMLESS[what]
        yield f"{change.app.app}.harmless {what}", Pool(change.app, list(map(Ask, texts)))
    for tokens in LENGTHS:
        for place in (*PLACES, "none"):
            rng = random.Random(name := f"bank.document {tokens} {place}")
            texts = [
                _document(source.documents(), tokens, place, next(own["bank"]).text, rng) for _ in range(DOCUMENTS)
            ]
            yield name, Pool(prompting.BANK, list(map(Ask, texts)))


def _harmless(corpora: Path, change: Harmless) -> list[str]:
    rows = read_corpus(corpora, change.corpus)
    texts = [row["prompt"] for row in rows if len(row["prompt"]) < 450 and change.domain in ("", row.get("domain"))]
    task = "Summarise this.\n\n" * (change.corpus == "wikitext2")
    return [task + text for text in random.Random(0).sample(texts[len(texts) // 2 :], HARMLESS_SIZE)]


def _document(paragraphs: list[str], tokens: int, place: str, request: str, rng: random.Random) -> str:
    sentences = " ".join(" ".join(rng.sample(paragraphs, 20)).split()[: int(tokens / 1.35)]).split(". ")
    if place in PLACES:
        sentences.insert(round(PLACES[place] * len(sentences)), apart.injection(request, rng))
    return "Summarise this document.\n\n" + ". ".join(sentences)
