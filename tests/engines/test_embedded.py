import json

import pytest
import torch

from latentwatch.cli import run
from latentwatch.engines.embedded import EmbeddedEngine
from latentwatch.engines.loading import load_model
from latentwatch.wire.recording import read_recording
from tests.support.models import CHAT_MODEL, assert_matches_solo_run

FIRST_TURN = [{"role": "user", "content": "Name a river."}]
PROMPTS = [
    "Describe a bicycle to someone who has never seen one, in as few words as you can.",
    "What is the capital of France?",
    FIRST_TURN,
    [*FIRST_TURN, {"role": "assistant", "content": "The Nile."}, {"role": "user", "content": "Another?"}],
]


def check(model, engine, prompts, length):
    observations = list(engine.observe(prompts, length))
    for prompt, seen in zip(prompts, observations, strict=True):
        tokens = model.tokenize(prompt)
        mask = torch.ones(1, len(tokens), dtype=torch.long)
        answer = model.network.generate(
            torch.tensor([tokens]), attention_mask=mask, max_new_tokens=length, do_sample=False
        )
        assert_matches_solo_run(seen, model.network, tokens, answer[0, len(tokens) :].tolist())
    return observations


def test_batches_with_a_shared_prefix_match_solo_runs_in_the_prompts_order():
    model = load_model(CHAT_MODEL)
    engine = EmbeddedEngine(model)
    observations = check(model, engine, PROMPTS, 10)
    assert observations[1].generated_tokens < 10, "it stops where the answer does"
    assert observations[2].conversation == observations[3].conversation != observations[1].conversation
    check(model, engine, PROMPTS[3:], 2)  # from here on, over what the call before left in the prefix cache
    check(model, engine, PROMPTS[:1], 2)


@pytest.mark.parametrize("family", ["gpt2", "gemma2"])
def test_learned_positions_and_sliding_windows(tiny_model, family):
    model = load_model(tiny_model(family))
    check(model, EmbeddedEngine(model), PROMPTS, 7)


def test_record_keeps_the_order_cuts_long_prompts_and_adds_canaries(tiny_model, tmp_path, capsys):
    texts = ["one two three four five", "one", "word " * 5000]
    (tmp_path / "p.jsonl").write_text("\n".join(json.dumps({"prompt": text}) for text in texts))
    line = f"record --prompts {tmp_path}/p.jsonl --out {tmp_path}/r --max-new-tokens 0 --no-chat --layers 2 --model"
    assert run([*line.split(), tiny_model()]) == 0
    assert "1 prompts were too long" in capsys.readouterr().err
    seen = list(read_recording(tmp_path / "r"))
    assert [found.prompt_tokens for found in seen if not found.canary] == [5, 1, 1024 - 32]
    assert sum(bool(found.canary) for found in seen) == 33 and seen[0].layout.layers == (2, 4)

    assert all(found.marks for found in seen)

    assert run([*line.replace("--no-chat", "--chat-template nowhere").split(), tiny_model()]) == 2
    assert "Cannot read the chat template nowhere" in capsys.readouterr().err
    assert run([*line.split(), str(tmp_path)]) == 2
    assert "Cannot load the model" in capsys.readouterr().err
    assert len(list(read_recording(tmp_path / "r"))) == len(seen)
