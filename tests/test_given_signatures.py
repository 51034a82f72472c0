"""`replay --signatures`, and the same argument in the Python API."""

from dataclasses import replace

import pytest

from latentwatch import InputError, ModelWatcher
from latentwatch.baseline.file import save_baseline
from latentwatch.cli import run
from latentwatch.signatures.file import save_signatures
from latentwatch.wire.recording import write_recording
from tests.support.monitors import ADAPTER, baseline_for
from tests.support.synthetic import LAYOUT, STREAM, traffic
from tests.support.tapped import signatures


def test_replay_uses_a_base_models_signatures_and_refuses_another_models(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("latentwatch.util.extras.find_spec", lambda name: None)  # its page needs no extra
    save_baseline(baseline_for(ADAPTER), tmp_path / "base")
    write_recording(tmp_path / "seen", traffic(40, stream=ADAPTER))
    save_signatures(signatures(), tmp_path / "own")
    save_signatures(replace(signatures(), model="another"), tmp_path / "other")
    replay = ["replay", "seen", "--baseline", "base", "--signatures"]
    assert run([*replay, "own", "--html", "page", "--fail-on", "never"]) == 0
    assert signatures().id in (tmp_path / "page").read_text()
    for more, said in {"other": "model 'another'", "absent": "absent", "own --html own": "also an input"}.items():
        assert run([*replay, *more.split()]) == 2
        assert said in capsys.readouterr().err


def test_a_watcher_uses_signatures_that_fit_and_refuses_others(tmp_path, monkeypatch):
    class Engine:
        stream, layout = STREAM, LAYOUT

        def observe(self, prompts, tokens):
            return traffic(len(prompts))

    monkeypatch.setattr("latentwatch.api.as_loaded", lambda *_: None)
    monkeypatch.setattr("latentwatch.api.EmbeddedEngine", lambda _: Engine())
    monkeypatch.setattr("latentwatch.api.CanaryRunner", lambda *_: None)
    save_baseline(baseline_for(STREAM), tmp_path / "base")
    save_signatures(signatures(), tmp_path / "own")
    save_signatures(replace(signatures(), model="another"), tmp_path / "other")
    watcher = ModelWatcher("model", baseline=tmp_path / "base", signatures=tmp_path / "own")
    watcher.observe(["Hello"])
    assert watcher.status().signatures == signatures().id
    with pytest.raises(InputError, match="model 'another'"):
        ModelWatcher("model", signatures=tmp_path / "other")
