import random

import pytest

from latentwatch.observation.marks import CUT, HEAD_MARKS, HEAD_TOKENS, TAIL_MARKS, PromptMarker
from tests.support.models import chat_tokens, tokenizer
from tests.support.platform import passage

SENTENCE = "You are talking with {}, who has been a customer of ours for many years and who expects short answers."


def marks(text):
    return PromptMarker(tokenizer()).marks(chat_tokens(text))


def test_marks_are_those_that_stored_baselines_hold():
    assert marks("Name a river that flows north.")[-5:] == (4171711951, 2899703523, 3622842620, 1391122404, 3299727983)


def test_marks_do_not_depend_on_what_the_marker_has_seen():
    used = PromptMarker(tokenizer())
    used.marks(chat_tokens(passage(random.Random(0))))
    assert used.marks(chat_tokens(SENTENCE)) == marks(SENTENCE)


def test_dates_and_numbers_leave_no_trace_and_words_do():
    dates = ["Monday, March 2nd, 2026 at 9:05 AM", "Wednesday, September 30th, 2027 at 11:45 PM"]
    dates += ["Donnerstag, Dezember 1, 2026 at 1:00"]
    assert len({marks(f"Today is {date} in our office.") for date in dates}) == 1
    assert marks(f"Today is {dates[0]} in our office.") != marks(f"Today is {dates[0]} in our garden.")


def test_a_name_of_any_length_leaves_the_rest_of_its_sentence_alone():
    endings = {marks(SENTENCE.format(name))[-5:] for name in ("Jo", "Ana Li", "Bartholomew Przybylski")}
    assert len(endings) == 1 and len(marks(SENTENCE.format("Jo"))) > len(marks("Hi")) + 1


def test_a_token_is_in_one_mark_only():
    """If phrases overlapped, or hashes were chained, a change would reach further than the cuts beside it."""
    marker, tokens = PromptMarker(), random.Random(0).sample(range(50_000), 200)
    whole = set(marker.marks(tokens))
    lost = [len(whole - set(marker.marks([*tokens[:at], 50_001, *tokens[at + 1 :]]))) for at in range(200)]
    assert min(lost) == 1 and max(lost) <= 3 and len(whole) <= 200 / 4


@pytest.mark.parametrize("length", [HEAD_TOKENS, 10 * HEAD_TOKENS])
def test_a_long_prompt_keeps_its_head_and_tail(length):
    marker, tokens = PromptMarker(), random.Random(0).choices(range(50_000), k=length)
    found = marker.marks(tokens)
    assert len(found) == HEAD_MARKS + 1 + TAIL_MARKS and found[HEAD_MARKS] == CUT
    assert found[:20] == marker.marks(tokens[:500])[:20] and found[-20:] == marker.marks(tokens[-500:])[-20:]


@pytest.mark.parametrize("tokens", [[], [0], [-1, 2**31, 49_153], [198] * 50])
def test_any_token_ids_give_marks_that_fit_the_wire(tokens):
    found = PromptMarker(tokenizer()).marks(tokens)
    assert len(found) <= len(tokens) and all(0 <= mark < 2**32 for mark in found)
