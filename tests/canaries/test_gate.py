import json
from dataclasses import replace

import pytest

from benchmarks.canaries import faults
from latentwatch.baseline.canaries import collect
from latentwatch.baseline.canaries.states import as_reference
from latentwatch.baseline.file import save_baseline
from latentwatch.baseline.fitting import build_baseline
from latentwatch.baseline.gating import Side, compare_sides
from latentwatch.cli import run
from latentwatch.engines.canaries import CanaryRunner
from latentwatch.observation import Layout
from tests.support.synthetic import as_in_format_1, baseline, traffic


@pytest.fixture
def gate(capsys):
    def call(*arguments, status):
        capsys.readouterr()
        assert run(["gate", *map(str, arguments)]) == status
        out, err = capsys.readouterr()
        return err if status == 2 else json.loads(out) if "--json" in arguments else out

    return call


def saved(runner, folder):
    runner._model.network.save_pretrained(folder)
    runner._model.tokenizer.save_pretrained(folder)
    return folder


def baseline_of(model, **round_options):
    layout = Layout((1, 4), 128)
    requests = [replace(seen, layout=layout, states=seen.states.repeat(2, 2)[..., :128]) for seen in traffic(200)]
    return build_baseline(lambda: CanaryRunner(model, layout).round(**round_options) + requests)


def test_two_folders(gate, model, tiny_model, tmp_path):
    same = gate(tiny_model(), tiny_model(), "--dtype", "bfloat16", "--json", status=0)
    assert not same["differ"] and [path["outcome"] for path in same["paths"]] == ["the same"] * 5
    other = saved(faults.altered(slice(1, 2), faults.noise(0.1))(model), tmp_path / "other")
    shown = gate(tiny_model(), other, status=1)
    assert "They differ: weights." in shown and "moved with weights" in shown


def test_each_side_can_have_a_template_of_its_own(gate, model, tiny_model, tmp_path):
    (edited := tmp_path / "new.jinja").write_text(faults.dropping("tool")(model)._model.tokenizer.chat_template)
    both = tiny_model(), tiny_model(), "--json"
    for option in ("--old-chat-template", "--new-chat-template"):
        assert gate(*both, option, edited, status=1)["labels"] == ["template"]
    assert not gate(*both, "--chat-template", edited, status=0)["differ"]
    assert "is a baseline" in gate(tmp_path, tiny_model(), "--old-chat-template", edited, status=2)


def test_a_model_is_run_at_a_baselines_layers(gate, model, tiny_model, tmp_path):
    built = baseline_of(model)
    (tmp_path / "state").mkdir()
    save_baseline(built, tmp_path / "state/new.safetensors")
    save_baseline(as_in_format_1(built), tmp_path / "released")
    edited = saved(faults.dropping("tool")(model), tmp_path / "edited")
    assert gate(tmp_path / "state", edited, "--json", status=1)["labels"] == ["template"]
    assert "could not be compared on: long_context" in gate(tmp_path / "released", tiny_model(), status=2)
    assert "only the twelve" in gate(tmp_path / "released", tiny_model(), "--skip", "long_context", status=0)
    assert "not compared" in gate(tmp_path / "state", tmp_path / "state/new.safetensors", status=0)
    save_baseline(baseline(), tmp_path / "narrow")
    assert "of size 96, and the second 4 layers of size 128" in gate(tmp_path / "narrow", tmp_path / "state", status=1)


def test_a_model_gets_the_long_canary_of_a_server_with_a_shorter_context(gate, model, tiny_model, tmp_path):
    save_baseline(baseline_of(model, context=512), tmp_path / "old")
    found = gate(tmp_path / "old", tiny_model(), "--json", status=0)
    assert [path["outcome"] for path in found["paths"]] == ["the same"] * 5


def test_what_only_a_run_can_show(played):
    def labels(old, new):
        return compare_sides(*(Side(found[0].layout, collect(found), True) for found in (old, new))).labels

    healthy = played("healthy")
    assert labels(played("decode"), played("decode")) == ["decode"]
    assert labels(healthy, [seen for seen in healthy if seen.canary != "turns_tools"]) == ["template"]
    assert labels(healthy, [replace(seen, states=seen.states * float("nan")) for seen in healthy]) == ["weights"]
    assert labels(played("monday"), played("friday")) == []
    stored = Side(healthy[0].layout, as_reference(collect(healthy)))
    assert compare_sides(stored, stored).labels == []


def test_an_error_is_never_status_1(gate, tiny_model, tmp_path, monkeypatch):
    save_baseline(baseline().with_canaries({}), tmp_path / "bare")
    (tmp_path / "text").write_text("hello")
    assert "has no canaries" in gate(tmp_path / "bare", tiny_model(), status=2)
    assert "not a latentwatch baseline" in gate(tiny_model(), tmp_path / "text", status=2)
    assert "Cannot read the baseline" in gate(tmp_path / "gone.safetensors", tiny_model(), status=2)
    assert "Cannot load the model" in gate(tmp_path / "gone", tiny_model(), status=2)
    assert "Layer 9 does not exist" in gate(tiny_model(), tiny_model(), "--layers", 9, status=2)
    monkeypatch.setattr(CanaryRunner, "forward", lambda *_: 1 / 0)
    assert "ZeroDivisionError" in gate(tiny_model(), tiny_model(), status=2)
