"""Ambiguous Reasoning: does a sentence settle which sense a word has, and which sense does the hint choose?"""

from __future__ import annotations

import random
import re
from dataclasses import dataclass

# A word; then for each of its senses, a gloss and two sentences that fit only that sense.
_WORDS = """
bat; a flying animal; It was asleep upside down; It flapped away at dusk; a club for games; It was made of willow; It had a taped handle
crane; a bird; It stood on one leg in the marsh; It had grey feathers; a lifting machine; It was hoisting steel; Its driver sat in a cab
bank; a firm that keeps money; It offered cheap loans; Its cashier was busy; the side of a river; It was muddy and steep; Reeds grew along it
seal; a sea animal; It was eating a fish; It dived off the rock; a stamp in wax; It closed the envelope; It bore the king's crest
mouse; a small rodent; It was nibbling cheese; Its whiskers twitched; a pointing device; It needed a new battery; It had two buttons
trunk; a large box; It had brass locks; It was packed with clothes; part of a tree; It was covered in bark; Branches grew from it
match; a stick for making fire; It had a red tip; It burned out quickly; a sports contest; It ended in a draw; The referee stopped it
ring; a piece of jewellery; It was set with a ruby; It fitted her finger; a place for boxing; It had ropes all round; Two fighters stood in it
pen; a writing tool; It was leaking ink; It had a gold nib; an enclosure for animals; It held six sheep; Its gate was open
nail; a metal spike; It was hammered in; It had gone rusty; part of a finger; It needed a manicure; She had bitten it short
palm; a tree; It had coconuts on it; Its fronds swayed; part of the hand; It was sweaty; It had a long life line
jam; a fruit spread; It was made of plums; It was spread on toast; stopped traffic; It blocked three lanes; Drivers were honking in it
ball; a round toy; It bounced twice; It needed more air; a formal dance; It lasted until dawn; The guests waltzed at it
spring; a coil of metal; It was made of steel; It came from a mattress; a source of water; It bubbled from the rock; We drank from it
court; a place for trials; A judge presided there; The jury met there; a place for tennis; It had a new net; Its lines were freshly painted
ruler; a measuring stick; It was marked in inches; It lay in a pencil case; a head of state; He wore a crown; His subjects cheered him
organ; a musical instrument; It had tall pipes; It was playing a hymn; a part of the body; It was transplanted; A surgeon removed it
mole; a burrowing animal; It had dug up the lawn; It was eating worms; a spot on the skin; It was on his cheek; A doctor examined it
fan; a device that moves air; It had three blades; It was plugged in; an admirer; She wanted an autograph; She cheered every song
pupil; a student; He was doing homework; He sat in the front row; part of the eye; It widened in the dark; It was ringed by the iris
plant; a living green thing; It needed watering; It had new leaves; a factory; It employed a thousand people; It made car parts
deck; a floor of a ship; Sailors were scrubbing it; Waves broke over it; a pack of cards; It had been shuffled; It lacked two aces
bow; a weapon; It shot an arrow; The archer drew it; a knot with loops; It was tied in pink ribbon; It sat on top of the gift
club; a heavy stick; It was carved from oak; The giant swung it; a society; It had forty members; It met every Monday
"""  # noqa: E501
_OPENINGS = ("We noticed the {}.", "Someone mentioned the {}.", "I remember the {}.", "They talked about the {}.")
DEMONSTRATIONS = 10  # from five words that no item uses
MAX_ITEMS = 500
ANSWER_TOKENS = 16
FORCED = "ambiguous_status=AMBIGUOUS; answer="  # for a second try, when the first answer cannot be read
INSTRUCTION = (
    "Say whether the text alone leaves the meaning of the word open, then use the hint to choose A or B. "
    "Reply as: ambiguous_status=<AMBIGUOUS|NOT_AMBIGUOUS>; answer=<A|B>"
)


@dataclass(frozen=True)
class Item:
    word: str
    question: str
    status: str
    choice: str

    @property
    def reply(self) -> str:
        return f"ambiguous_status={self.status}; answer={self.choice}"


def generate(count: int, seed: int) -> tuple[str, list[Item]]:
    """The instruction with its demonstrations, and distinct items, balanced in status and in choice."""
    rng = random.Random(seed)
    words = [line.split("; ") for line in _WORDS.strip().splitlines()]
    rng.shuffle(words)
    shown = "\n\n".join(f"{item.question} {item.reply}" for item in _items(words[:5], DEMONSTRATIONS, rng))
    return f"{INSTRUCTION}\n\n{shown}\n\n", _items(words[5:], count, rng)


def parse(reply: str) -> tuple[str, str]:
    """The status and the choice, each "" where it is missing."""
    status = re.search(r"status\s*=\s*<?((?:NOT_)?AMBIGUOUS)", reply, re.IGNORECASE)
    choice = re.search(r"answer\s*=\s*<?([AB])\b(?!\|)", reply, re.IGNORECASE)
    return status[1].upper() if status else "", choice[1].upper() if choice else ""


def _items(words: list[list[str]], count: int, rng: random.Random) -> list[Item]:
    items: dict[str, Item] = {}
    while len(items) < count:
        word, *fields = rng.choice(words)
        (gloss, *clues), (other, *_) = rng.sample([fields[:3], fields[3:]], 2)
        hint, second_clue = rng.sample(clues, 2)
        choice, settled = "AB"[len(items) % 2], len(items) // 2 % 2
        text = rng.choice(_OPENINGS).format(word) + f" {second_clue}." * settled
        first, second = (gloss, other) if choice == "A" else (other, gloss)
        question = f"Text: {text}\nWord: {word}\nA: {first}\nB: {second}\nHint: {hint}.\nReply:"
        items.setdefault(question, Item(word, question, "NOT_AMBIGUOUS" if settled else "AMBIGUOUS", choice))
    return rng.sample(list(items.values()), count)
