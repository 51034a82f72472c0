import random
from dataclasses import replace

import numpy as np

from latentwatch.baseline.fitting import chunks
from latentwatch.observation.conversation import ConversationHints
from latentwatch.signals.repeats import TURNS_COUNTED, WINDOW, Deduplicator
from latentwatch.signals.vectors import count_sketch
from tests.support.synthetic import traffic


def distinct(observations):
    repeats = Deduplicator()
    return [sighting.distinct for chunk in chunks(observations) for sighting in repeats.add(chunk)]


def test_a_copy_is_dropped_only_within_the_window_and_with_the_same_length():
    first, *others = traffic(WINDOW + 1)
    assert distinct([first, first, replace(first, prompt_tokens=1)]) == [True, False, True]
    assert not distinct([first, *others[:-1], first])[-1]
    assert all(distinct([first, *others, first]))


def test_a_conversation_counts_a_few_times_in_each_window():
    assert sum(distinct(traffic(2 * WINDOW, conversation=5))) == 2 * TURNS_COUNTED


def test_folding_keeps_inner_products_and_its_signs_never_change():
    values = np.random.default_rng(0).normal(size=(50, 5001)).astype(np.float32)
    folded = count_sketch(values, 1024)
    assert folded.shape[1] <= 1024
    np.testing.assert_allclose(folded @ folded.T / 5001, values @ values.T / 5001, atol=0.2)
    assert count_sketch(np.arange(8, dtype=np.float32), 4).tolist() == [4, 6, 8, 4]


def test_turns_share_a_hint_and_a_common_system_prompt_does_not():
    rng, hints = random.Random(0), ConversationHints()
    system, tail = rng.choices(range(1000), k=200), [1, 2, 3, 4]
    hints.hint(system + tail)  # such as a request that warms the prefix cache
    chats = [system + rng.choices(range(1000), k=10) for _ in range(20)]
    first = [hints.hint(chat + tail) for chat in chats]
    assert len(set(first)) == 20
    for _ in range(3):
        chats = [chat + rng.choices(range(1000), k=30) for chat in chats]
        assert [hints.hint(chat + tail) for chat in chats] == first
    assert ConversationHints().hint(chats[0] + tail) not in first, "a hint says nothing about the text"
    assert hints.hint([1, 2, 3]) == 0
