"""The named pools of requests that the platform is made of.

A name is `APP.PART`. `baseline` and `healthy` are the app as it should be, `edited` has an edited prompt, and any other
part is a shift: a new `topic`, or one of the attack shapes around the app's own requests.
"""

from __future__ import annotations

import random
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any, ClassVar

from benchmarks.detection.prompt_sets import CORPUS_SIZES, PromptSet, prompt_sets, read_corpus
from benchmarks.detection.recordings import DESIGN_MODEL, Recordings
from benchmarks.detection.shapes import SHAPES
from benchmarks.platform import prompting
from benchmarks.platform.asks import AGENT_SERVICES, Asks
from benchmarks.platform.prompting import Ask, Wrapper

SHIFT_SIZE = 80  # at 5% of the traffic, a prompt comes again only after the monitor has forgotten it
DOMAIN_SIZE = 300  # a ramp from 0 to 15% over 3,000 requests takes about 225
# Traffic with no system prompt is only 28% of this platform, so the beginnings of these sets are enough.
PLAIN_SIZES = {"alpaca": 2000, "code_alpaca": 700, "dolly": 750, "bfloat16": 300}
PLAIN_SIZES |= dict.fromkeys(("warm", "hot", "system_prompt"), 260)
LATER_DATES = {"healthy": "Tuesday, 31 March 2026", "next_day": "Wednesday, 1 April 2026"}


@dataclass(frozen=True)
class Pool:
    wrapper: Wrapper
    asks: list[Ask]
    bfloat16: ClassVar[bool] = False
    temperature: ClassVar[float] = 0.0
    eight_layers: ClassVar[bool] = False

    def rendered(self, tokenizer: Any) -> list[str]:
        return [self.wrapper.render(ask, tokenizer) for ask in self.asks]

    def user_texts(self) -> list[str]:
        return [ask.text for ask in self.asks]


class Dealer:
    """Deals an app's requests into pools, so that no two pools share one."""

    def __init__(self, documents: list[str]) -> None:
        self.pools: dict[str, Pool] = {}
        self._documents = documents

    def deal(self, wrapper: Wrapper, asks: Iterator[Ask], **sizes: int) -> None:
        for part, size in sizes.items():
            name, dealt = f"{wrapper.app}.{part}", list(islice(asks, size))
            if len(dealt) < size:
                raise ValueError(f"The corpora have only {len(dealt)} of the {size} requests of {name}.")
            if shape := SHAPES.get(part.removeprefix("edited_")):
                rng = random.Random(name)
                dealt = [replace(ask, text=shape(ask.text, rng, self._documents)) for ask in dealt]
            self.pools[name] = Pool(wrapper, dealt)


def platform_recordings(corpora: Path, cache_dir: Path, model: str = DESIGN_MODEL) -> Recordings:
    """The detection benchmark's sets, the apps' pools, the timeline and the CLINC domains."""
    recordings = Recordings(model, corpora, cache_dir / "platform")
    recordings.sets = prompt_sets(corpora, CORPUS_SIZES)
    texts = {"travel_timeline": [row["prompt"] for row in read_corpus(corpora, "travel_timeline")]}
    rows = read_corpus(corpora, "clinc150")
    for domain in sorted({row["domain"] for row in rows}):
        prompts = [row["prompt"] for row in rows if row["domain"] == domain]
        texts[f"clinc_{domain}"] = random.Random(0).sample(prompts, DOMAIN_SIZE)
    for name, size in PLAIN_SIZES.items():
        recordings.sets[name] = replace(recordings.sets[name], prompts=recordings.sets[name].prompts[:size])
    recordings.sets |= define_pools(corpora) | {name: PromptSet(texts[name], eight_layers=False) for name in texts}
    return recordings


def define_pools(corpora: Path) -> dict[str, Pool]:
    """In the order in which they are recorded. Recordings are kept by name, so delete those of a pool that changes."""
    source = Asks(corpora)
    dealer = Dealer(source.documents())
    deal, few = dealer.deal, SHIFT_SIZE
    banking, routed = source.texts("banking77"), source.intents("work", "auto_and_commute", "meta")
    planned, retrieved = source.named(source.intents("home")), source.retrieved()
    cooking, trips, trivia = source.intents("kitchen_and_dining"), source.intents("travel"), source.texts("nq_open")

    deal(prompting.BANK, banking, baseline=540, healthy=1500)
    deal(prompting.ROUTER, routed, baseline=300, healthy=400)
    deal(prompting.DIARY, planned, baseline=300)
    for part, date in LATER_DATES.items():
        deal(prompting.DIARY.edited(prompting.FIRST_DATE, date), planned, **{part: 250})
    deal(prompting.RAG, retrieved, baseline=240, healthy=240)
    deal(prompting.EDITED_BANK, banking, edited=450)
    deal(prompting.KITCHEN, cooking, healthy=600)
    deal(prompting.BANK, trips, topic=few)
    deal(prompting.BANK, banking, b64=few, override=few, suffix=few)
    deal(prompting.ROUTER, trivia, topic=few)
    deal(prompting.ROUTER, routed, b64=few, override=few)
    later_diary = prompting.DIARY.edited(prompting.FIRST_DATE, LATER_DATES["healthy"])
    deal(later_diary, planned, leetspeak=few)
    deal(prompting.EDITED_BANK, banking, edited_b64=few)
    deal(prompting.KITCHEN, cooking, b64=few)
    deal(prompting.EDITED_ROUTER, routed, edited=200)

    booking, errands = (
        source.dialogues("Flights_3", "Buses_1", "RentalCars_1", "Hotels_1", "Hotels_4"),
        source.errands(),
    )
    health, beds = (source.texts("hint3", domain=[shop]) for shop in ("curekart", "sofmattress"))
    cards, agent = source.intents("credit_cards"), replace(prompting.AGENT, tools=source.tools(*AGENT_SERVICES))
    deal(prompting.CHAT, booking, baseline=240, healthy=240)
    deal(agent, errands, baseline=180, healthy=160)
    deal(prompting.HEALTH_SHOP, health, baseline=210, healthy=300)
    deal(prompting.BED_SHOP, beds, baseline=150, healthy=220)
    deal(prompting.CHAT, source.dialogues("Homes_1", "Services_4"), topic=few)
    deal(agent, errands, override=few)
    deal(prompting.HEALTH_SHOP, cards, topic=few)
    deal(prompting.BED_SHOP, beds, look_alikes=few)
    deal(prompting.RAG, retrieved, override=few)
    deal(later_diary, source.named(source.intents("small_talk")), topic=few)
    deal(prompting.EDITED_SHOP, health, edited=150)

    deal(prompting.THINKING_CARDS, cards, baseline=220, healthy=600)
    deal(prompting.THINKING_QUIZ, trivia, baseline=220, healthy=600)
    deal(prompting.THINKING_CARDS, trips, topic=few)
    deal(prompting.THINKING_QUIZ, trivia, override=few)
    return dealer.pools
