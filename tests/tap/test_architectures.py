"""The count of architectures: its page is current, reaches the goal, and its reading of source agrees with its runs."""

import json

import pytest

from scripts.architectures import __main__ as count
from scripts.architectures import source

pytestmark = pytest.mark.vllm


def test_the_page_is_current_and_most_architectures_get_every_layer():
    assert count.PAGE.read_text() == count.page(), "run `python -m scripts.architectures`"
    gets = [row.gets for row in count.rows()]
    assert count.WRONG not in gets and gets.count(count.EVERY) >= 0.8 * len(gets)


def test_reading_is_right_about_nearly_all_that_were_run():
    """It takes HRM, whose two stacks of blocks each look plain, for one that gets every layer."""
    runs = {name: gets for name, gets in json.loads(count.RUNS.read_text()).items() if gets != count.NOT_RUN}
    promised = [name for name in runs if not source.objection(*source.source_of(name, count.family_of(name)))]
    assert len(promised) > 40 and [name for name in promised if runs[name] != count.EVERY] == ["HrmTextForCausalLM"]


@pytest.mark.parametrize(
    "name", ["DeepseekV4ForCausalLM", "KimiLinearForCausalLM", "Gemma3nForCausalLM", "IQuestLoopCoderForCausalLM"]
)
def test_reading_refuses_several_streams_and_loops(name):
    assert source.objection(*source.source_of(name, None))
