"""Records tests/fixtures/release-1/*.lwr: SmolLM2-135M-Instruct's states on the demo's prompts, cut down to commit."""

import sys
from dataclasses import replace
from pathlib import Path

import torch

from latentwatch.baseline.canaries import CANARY_PROMPTS
from latentwatch.demo.prompts import database_prompts, everyday_prompts
from latentwatch.engines.embedded import EmbeddedEngine
from latentwatch.engines.loading import load_model
from latentwatch.wire.recording import write_recording

COLUMNS = 96


def cut_down(observations):
    """Keeps the first columns, rounded to bfloat16, and sets the clock to one request a second."""
    for index, seen in enumerate(observations):
        states = torch.tensor(seen.states[..., :COLUMNS]).bfloat16().float().numpy()
        yield replace(seen, states=states, layout=replace(seen.layout, hidden_size=COLUMNS), time=1e9 + index)


def record(folder):
    model = load_model("HuggingFaceTB/SmolLM2-135M-Instruct")
    engine = EmbeddedEngine(model, [15])
    write_recording(folder / "canaries.lwr", cut_down(engine.observe_canaries(CANARY_PROMPTS)))
    write_recording(folder / "everyday.lwr", cut_down(engine.observe(everyday_prompts(), 7)))
    write_recording(folder / "database.lwr", cut_down(engine.observe(database_prompts()[:160], 7)))
    for layer in model.network.model.layers:  # as a careless quantisation to 4 bits would
        weight = layer.mlp.down_proj.weight.data
        step = weight.abs().amax(1, keepdim=True) / 7
        weight.copy_((weight / step).round() * step)
    write_recording(folder / "canaries-changed.lwr", cut_down(engine.observe_canaries(CANARY_PROMPTS)))


if __name__ == "__main__":
    record(Path(sys.argv[1]))
