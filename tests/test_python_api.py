from itertools import islice

import pytest

import latentwatch
from latentwatch.demo.prompts import everyday_prompts
from latentwatch.engines.loading import load_model


def test_every_exported_name_exists():
    assert all(getattr(latentwatch, name) for name in latentwatch.__all__) and not hasattr(latentwatch, "nonsense")


def test_a_watcher_learns_is_saved_and_sees_other_traffic_and_other_weights(tiny_model, tmp_path):
    model, everyday = load_model(tiny_model()), iter(everyday_prompts())
    first = latentwatch.ModelWatcher(model.network, model.tokenizer, max_new_tokens=1)
    with pytest.raises(latentwatch.InputError, match="no baseline yet"):
        first.observe(["Hello"])
    first.learn(islice(everyday, 400))
    first.save(tmp_path / "baseline")
    watcher = latentwatch.ModelWatcher(model.network, model.tokenizer, baseline=tmp_path / "baseline", max_new_tokens=1)
    assert not watcher.observe(islice(everyday, 120)) + watcher.check_model()
    assert watcher.status().state == "watching"
    events = watcher.observe([f"{number} " + "again " * (20 + number) for number in range(60)])
    assert ("traffic", "notice") in [(event.kind, event.level) for event in events]
    model.network.model.layers[0].mlp.down_proj.weight.data *= -1
    assert [event.kind for event in watcher.check_model()] == ["model"]
