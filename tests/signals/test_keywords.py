import random

import pytest

from latentwatch.demo.prompts import everyday_prompts
from latentwatch.signals.keywords import Text, rank_keywords
from latentwatch.tap.words import words_of

QUESTIONS = (
    "is my mortgage too dear",
    "which bank gives a mortgage to students",
    "refinance mortgage now or later",
    "mortgage rates keep rising, help",
    "can two friends share one mortgage",
)
LETTER = "dear doctor my rash has spread since last week and the cream you gave me does nothing"


def texts(prompts, app="shop", conversations=None, fixed=""):
    pairs = zip(prompts, conversations or [0] * len(prompts), strict=True)
    return [Text(app, conversation, " ".join(words_of(f"{fixed} {text}"))) for text, conversation in pairs]


def ranked(members, others=None):
    return [one.word for one in rank_keywords(members, others or texts(everyday_prompts()[:300]))]


@pytest.mark.parametrize(
    ("conversations", "words"), [([1, 2, 3, 4, 5], ["mortgage"]), ([0] * 5, ["mortgage"]), ([1, 2, 3, 4, 1], [])]
)
def test_a_word_needs_five_conversations(conversations, words):
    assert ranked(texts(QUESTIONS, conversations=conversations)) == words


@pytest.mark.parametrize(
    "copies",
    [
        [LETTER] * 8,
        [f"{LETTER} {ending}" for ending in QUESTIONS * 2],
        [f"my rash {word}" for word in LETTER.split()[3:]],
    ],
    ids=["retries", "other endings", "one other word"],
)
def test_near_copies_count_once(copies):
    assert ranked(texts(copies, conversations=range(1, len(copies) + 1))) == []


def test_an_apps_fixed_text_cancels_out_and_makes_no_near_copies():
    own, other = texts(everyday_prompts()[:50], fixed=LETTER), texts(everyday_prompts(), app="chat")
    members = texts(QUESTIONS, fixed=LETTER) + texts(["a stray request"], app="chat")
    assert ranked(members, own + other) == ["mortgage"]
    assert ranked(members, own[:19] + other) == []


def test_requests_like_the_rest_have_no_keywords():
    for seed in range(20):
        chosen = texts(random.Random(seed).sample(everyday_prompts(), 500))
        assert ranked(chosen[:100], chosen[100:]) == []
