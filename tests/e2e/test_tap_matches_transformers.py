"""Both of vLLM's runners, against transformers and against an untapped run."""

import pytest

from tests.support.deep import save_parts
from tests.support.models import CHAT_MODEL, chat_tokens
from tests.support.offline import V2, request, run_vllm

pytestmark = pytest.mark.vllm
STORY = "A ferry crosses the lake six times a day and carries bicycles for free. " * 4


@pytest.mark.parametrize(
    ("trained", "environment", "engine"),
    [
        pytest.param(False, {}, {"enforce_eager": False}, id="V1-compiled-tiny"),
        pytest.param(True, {}, {"enforce_eager": False}, id="V1-compiled", marks=pytest.mark.vllm_extended),
        pytest.param(True, V2, {}, id="V2", marks=pytest.mark.vllm_extended),
    ],
)
def test_states_and_entropy_match_and_tokens_are_those_of_an_untapped_run(
    tiny_model, tmp_path, trained, environment, engine
):
    model, longest = CHAT_MODEL if trained else tiny_model(), 9 if environment == V2 else 40
    waves = [
        [
            request("story", chat_tokens(f"{STORY} Retell this."), longest),
            request("stops", chat_tokens("What is the capital of France?"), 16),
            request("warm", chat_tokens("Name a colour."), 5, temperature=0.9, seed=3),
        ],
        [request("cached", chat_tokens(f"{STORY} Is this true?"), 3)],
    ]
    deep = None if trained else save_parts(model, tmp_path)
    tapped = run_vllm(model, waves, environment, deep=deep, max_num_batched_tokens=64, **engine)
    untapped = run_vllm(model, waves, environment, tapped=False, max_num_batched_tokens=64)
    assert ("Using V2 Model Runner" in tapped.log) == (environment == V2)
    assert ("Warming up model for the compilation" in tapped.log) == ("enforce_eager" in engine)
    assert tapped.result["chunked"] and tapped.result["cached"]
    assert (len(tapped.answers["stops"]) < 16) == trained
    assert tapped.observations.keys() == tapped.requests.keys()
    tapped.check()
    assert trained or tapped.check_deep() == {"story": "", "stops": "", "warm": "", "cached": ""}
    assert tapped.observations["story"].layout.layers == ((8, 15, 22, 30) if trained else (1, 2, 3, 4))
    assert tapped.answers == untapped.answers
    assert not untapped.observations and not untapped.taps and "latentwatch:" not in untapped.log
