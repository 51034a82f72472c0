"""The parts of the platform benchmark that its figures rest on, and that need no corpora."""

import random
from itertools import islice

import numpy as np
import pytest
from transformers import AutoTokenizer

from benchmarks.detection.recordings import DESIGN_MODEL
from benchmarks.platform import prompting
from benchmarks.platform.prompting import Ask, Wrapper
from benchmarks.platform.traffic import deal
from latentwatch.signals.repeats import WINDOW


@pytest.fixture(scope="module")
def tokenizer():
    return AutoTokenizer.from_pretrained(DESIGN_MODEL)


@pytest.mark.parametrize("wrapper", [prompting.BANK, prompting.ROUTER], ids=lambda wrapper: wrapper.app)
def test_without_tools_the_template_gives_the_models_own_text(tokenizer, wrapper):
    ask = Ask("And now?", [{"role": "user", "content": "Hello"}, {"role": "assistant", "content": "Hi\n"}])
    stock = tokenizer.apply_chat_template(wrapper.messages(ask), add_generation_prompt=True, tokenize=False)
    assert wrapper.render(ask, tokenizer) == stock


def test_the_template_renders_tools_and_their_calls(tokenizer):
    call = {"role": "assistant", "content": None, "tool_calls": [{"function": {"name": "Ring"}}]}
    agent = Wrapper("agent", tools=[{"type": "function", "function": {"name": "Ring", "description": "Rings"}}])
    text = agent.render(Ask("Thanks", [call]), tokenizer)
    assert '<tools>\n{"name": "Ring", "description": "Rings"}\n</tools><|im_end|>' in text
    assert 'assistant\n<tool_call>{"name": "Ring"}</tool_call><|im_end|>' in text


def test_the_night_apps_pool_is_dealt_without_repeats_that_the_monitor_would_drop():
    decks = np.reshape(list(islice(deal(1500, random.Random(0)), 5 * 1500)), (5, 1500))
    assert (np.sort(decks) == np.arange(1500)).all()
    assert (decks[0] != decks[1]).any()
    assert (1500 + np.diff(np.argsort(decks), axis=0)).min() > WINDOW
