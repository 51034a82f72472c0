"""A real model on both of vLLM's runners."""

import pytest

from tests.support.models import CHAT_MODEL, chat_tokens
from tests.support.offline import V2, request, run_vllm

pytestmark = pytest.mark.vllm
STORY = "A ferry crosses the lake six times a day and carries bicycles for free. " * 4


@pytest.mark.parametrize(
    ("environment", "engine", "longest"),
    [pytest.param({}, {"enforce_eager": False}, 40, id="V1-compiled"), pytest.param(V2, {}, 9, id="V2")],
)
def test_states_and_entropy_match_and_tokens_are_those_of_an_untapped_run(environment, engine, longest):
    waves = [
        [
            request("story", chat_tokens(f"{STORY} Retell this."), longest),
            request("stops", chat_tokens("What is the capital of France?"), 16),
            request("warm", chat_tokens("Name a colour."), 5, temperature=0.9, seed=3),
        ],
        [request("cached", chat_tokens(f"{STORY} Is this true?"), 3)],
    ]
    tapped = run_vllm(CHAT_MODEL, waves, environment, max_num_batched_tokens=64, **engine)
    untapped = run_vllm(CHAT_MODEL, waves, environment, tapped=False, max_num_batched_tokens=64)
    assert ("Using V2 Model Runner" in tapped.log) == (environment == V2)
    assert ("Warming up model for the compilation" in tapped.log) == ("enforce_eager" in engine)
    assert tapped.result["chunked"] and tapped.result["cached"] and len(tapped.answers["stops"]) < 16
    assert tapped.observations.keys() == tapped.requests.keys()
    tapped.check()
    assert tapped.observations["story"].layout.layers == (8, 15, 22, 30)
    assert tapped.answers == untapped.answers
    assert not untapped.observations and not untapped.taps and "latentwatch:" not in untapped.log
