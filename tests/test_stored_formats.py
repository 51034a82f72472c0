"""Files as each released format version wrote them. They are never made again: a later release must open these."""

import json
import shutil
from contextlib import closing
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
import torch
from pydantic import TypeAdapter
from structlog.testing import capture_logs

from latentwatch.baseline.canaries import ServingPath, collect
from latentwatch.baseline.canaries.script import LIVE_PATHS
from latentwatch.baseline.canaries.states import as_reference
from latentwatch.baseline.file import load_baseline, save_baseline
from latentwatch.baseline.reference import Repetition
from latentwatch.incidents.history import Past
from latentwatch.monitor import Monitor, learner
from latentwatch.observation import Source
from latentwatch.observation.trace import Attention, Trace
from latentwatch.research.profile.figures import load_profile
from latentwatch.research.signals.lens import Lens, load_lens
from latentwatch.research.signals.loading import load_signals
from latentwatch.research.signals.trained import Description, Origin
from latentwatch.research.signals.unembedding import Unembedding
from latentwatch.research.training.loop import Schedule, optimise
from latentwatch.settings import DeepSettings, MonitorSettings
from latentwatch.signals.deep import measure
from latentwatch.signatures.file import load_signatures, save_signatures
from latentwatch.state.folder import StateDir
from latentwatch.state.incident_file import load_incidents, pack_incidents
from latentwatch.state.signature_store import SignatureStore
from latentwatch.state.supplement_file import pack_supplement, supplement_in_incidents
from latentwatch.wire.recording import read_recording, write_recording
from latentwatch_kernels.attention import Rule
from tests.support.answers import FAULTS, SOUND
from tests.support.format_fixtures import ACCEPTED, CHANGES, OPEN, REJECTED, with_answers
from tests.support.marked import requests
from tests.support.monitors import ADAPTER, baseline_path, folder_of, shifted, started, traffic_alert
from tests.support.synthetic import LAYOUT, STREAM, canary_round, feed, scored, traffic
from tests.support.watched import Watched

FIXTURES = Path(__file__).with_name("fixtures")


# What the census and the counting rule have taken the place of. An old baseline's census is made of its centroids.
REPLACED = {
    "centroids",
    "centroid_shares",
    "stretch",
    "length",
    "run_lengths",
    "thresholds",
    "burstiness",
    "standout_evidence",
    "sensitivity",
}


def copied(name, folder):
    shutil.copytree(FIXTURES / name, folder, dirs_exist_ok=True, copy_function=shutil.copy)  # dated now


def found_in_fixtures(*patterns):
    paths = sorted(path for pattern in patterns for path in FIXTURES.glob(pattern))
    return [pytest.param(path, id=str(path.relative_to(FIXTURES))) for path in paths]


def document_of(path):
    """The JSON in a safetensors file's header, with each tensor's bytes in the place of its name."""
    with safetensors.safe_open(path, "numpy") as file:
        text = file.metadata()[file.metadata()["format"].removeprefix("latentwatch-")]
    tensors = safetensors.numpy.load_file(path)

    def resolve(pairs):
        return {key: tensors[one].tobytes() if isinstance(one, str) and one in tensors else one for key, one in pairs}

    return json.loads(text, object_pairs_hook=resolve)


def lost(stored, kept, place=""):
    """Names each stored value that is missing or different once it has been read and written. New ones may be added."""
    if isinstance(stored, dict) and isinstance(kept, dict):
        return [name for key in stored for name in lost(stored[key], kept.get(key, ...), f"{place}/{key}")]
    if isinstance(stored, list) and isinstance(kept, list) and len(stored) == len(kept):
        return lost(dict(enumerate(stored)), dict(enumerate(kept)), place)
    return [place] * (stored != kept)


def values_of(document):
    """Lists all that says anything, wherever it stands. An array counts by its first numbers, since some are split."""
    if isinstance(document, dict | list):
        parts = (
            (one for key, one in document.items() if key not in REPLACED) if isinstance(document, dict) else document
        )
        return {value for part in parts for value in values_of(part)}
    return {document[:64] if isinstance(document, bytes) else document} - {None, "", 0, 1}


@pytest.mark.parametrize("path", found_in_fixtures("state-2*/**/*.safetensors", "signatures-1.safetensors"))
def test_every_value_of_a_baseline_incidents_and_signatures_is_read(path, tmp_path):
    again, beside = tmp_path / "again", set()
    if path.stem == "incidents":
        again.write_bytes(pack_supplement(supplement_in_incidents(path)))
        beside = values_of(document_of(again))
        again.write_bytes(pack_incidents(load_incidents(path)))
    elif path.stem in ("baseline", "amended"):
        save_baseline(load_baseline(path), again)
    else:
        save_signatures(load_signatures(path), again)
    assert values_of(document_of(path)) - values_of(document_of(again)) - beside == set()


@pytest.mark.parametrize("path", found_in_fixtures("state-2*/**/*.json"))
def test_every_value_of_a_history_and_of_learning_is_read(path):
    schema = {"history": TypeAdapter(Past), "learning": learner._NOTES}[path.stem]
    assert (
        lost(json.loads(path.read_text()), json.loads(schema.dump_json(schema.validate_json(path.read_text())))) == []
    )


@pytest.mark.parametrize("path", found_in_fixtures("recording-1-answers.lwr", "state-2*/**/*.lwr"))
def test_every_byte_of_a_recording_is_read(path, tmp_path):
    write_recording(tmp_path / "again", read_recording(path))
    assert (tmp_path / "again").read_bytes() == path.read_bytes()


def test_recording_format_1():
    single, half = read_recording(FIXTURES / "recording-1.lwr")
    assert (single.stream, single.layout, single.source) == (STREAM, LAYOUT, Source("pod-a"))
    assert (single.request_id, single.time, single.temperature, single.conversation) == ("usual-0", 1e9, 0.5, 7)
    assert single.states[3, 1, :3].tolist() == half.states[3, 1, :3].tolist() == [1.5, -2.0, 384.0]
    assert single.entropies.shape == (8,)


def test_baseline_format_1_still_tells_healthy_from_shifted():
    monitor = Monitor(baselines=[load_baseline(FIXTURES / "baseline-1.safetensors")])
    assert not feed(monitor, canary_round() + traffic(300, seed=2))
    events = feed(monitor, canary_round(0.5) + traffic(200, seed=3, new_share=0.3), 300)
    assert {("model", "notice"), ("traffic", "notice")} <= set(events)


def test_state_format_1(tmp_path):
    tuned = replace(STREAM, adapter="sql")
    copied("state-1", tmp_path)
    with closing(StateDir(tmp_path)) as state:
        monitor = Monitor(MonitorSettings(learn_requests=200), state=state)
        feed(monitor, canary_round(0.5, tuned))
        watching, learning = monitor.read(0).streams
    assert [(found.kind, found.level) for found in watching.findings] == [("traffic", "alert")]
    assert (learning.stream, learning.learned, [found.kind for found in learning.findings]) == (
        tuned,
        3 / 200,
        ["model"],
    )


def test_a_finding_of_state_format_1_becomes_an_incident_that_lasts_and_can_be_accepted(tmp_path):
    copied("state-1", tmp_path)
    with started(tmp_path) as monitor:
        before = traffic_alert(monitor, 300)
    assert (before.since, before.explanation.request_ids[0]) == (208, "new-273")
    assert not list(tmp_path.glob("*/findings.json"))
    with started(tmp_path) as monitor:
        assert "traffic" not in dict(feed(monitor, shifted(300), 300))
        assert traffic_alert(monitor, 600).id == before.id
        monitor.accept(before.id)
    with started(tmp_path) as monitor:
        assert "traffic" not in dict(feed(monitor, shifted(300, seed=2), 600))
        assert traffic_alert(monitor, 900).end_reason == "accepted"


def test_learning_of_state_format_1_that_is_nearly_done_keeps_its_repetition(tmp_path):
    (folder := folder_of(tmp_path, STREAM)).mkdir()
    write_recording(folder / "learning.lwr", traffic(199))
    (folder / "repetition.json").write_text('{"share":0.25,"per_second":0.5}')
    with started(tmp_path, learn_requests=200) as monitor:
        feed(monitor, traffic(1, seed=2))
        assert monitor.baselines()[0].repetition == Repetition(0.25, 0.5)
    assert [path.name for path in folder.iterdir()] == ["baseline.safetensors"]


def test_baseline_format_2_keeps_its_apps_names_and_decisions():
    stored = load_baseline(baseline_path(FIXTURES / "state-2", STREAM))
    assert [one.action for one in stored.decisions] == ["accept", "reject", "rename"]
    monitor = Monitor(baselines=[stored])
    assert not feed(monitor, canary_round() + requests(200, 2, ACCEPTED))
    assert ("traffic", "notice") in feed(monitor, requests(200, 3, (0.2, "shop", "history")), 300)
    assert [one.app_name for one in monitor.read(500).incidents if one.kind == "traffic"] == ["shop"]


def test_state_format_2(tmp_path):
    copied("state-2", tmp_path)
    with capture_logs() as lines, started(tmp_path, learn_requests=200) as monitor:
        before = monitor.read(500)
        assert "traffic" not in dict(feed(monitor, requests(300, 2, ACCEPTED, REJECTED, OPEN), 500))
    incidents = sorted((one.level, one.rejected, one.end_reason) for one in before.incidents if one.kind == "traffic")
    assert incidents == [("alert", False, ""), ("alert", True, ""), ("quiet", False, "accepted")]
    assert [one.what for one in before.actions] == ["accept", "reject", "rename"]
    assert [(one.stream, one.learned) for one in before.streams] == [(STREAM, None), (ADAPTER, 25 / 200)]
    assert list(tmp_path.glob("*/learning.json")) and "state_damaged" not in [line["event"] for line in lines]


def test_whole_answers_and_every_paths_canaries_in_recording_format_1_and_baseline_format_2():
    recorded = list(read_recording(FIXTURES / "recording-1-answers.lwr"))
    named, *faulty = (seen for seen in recorded if not seen.canary)
    assert (named.app, named.dated, named.cached_tokens, named.marks) == ("shop", True, 16, requests(1, 8)[0].marks)
    for seen, answer in zip((named, *faulty), (SOUND, *FAULTS.values()), strict=True):
        found, expected = asdict(seen.answer), asdict(answer)
        assert found.pop("sampling") == pytest.approx(expected.pop("sampling")) and found == pytest.approx(expected)

    stored = load_baseline(baseline_path(FIXTURES / "state-2-answers", STREAM))
    assert stored.canaries.keys() == as_reference(collect(recorded)).keys()
    assert [(counts["all"], counts["limit"]) for counts in stored.answers.values()] == [(160, 16)] * 2
    monitor = Monitor(baselines=[replace(stored, decisions=())])
    assert not feed(monitor, [seen for seen in recorded if seen.canary] + with_answers(requests(100, 5)))
    paths = {f"model_{path.name.lower()}" for path in ServingPath if path not in (ServingPath.EITHER, *LIVE_PATHS)}
    assert paths <= monitor.read(200).streams[0].scores.keys()
    assert ("answers", "notice") in feed(monitor, with_answers(requests(200, 6), "loop"), 200)


def test_state_format_2_with_answers_canaries_signatures_and_a_relearn(tmp_path):
    copied("state-2-answers", tmp_path)
    with capture_logs() as lines, started(tmp_path, learn_requests=1000) as monitor:
        monitor.use_signatures(map(load_signatures, SignatureStore(tmp_path).files()))
        before = monitor.read(700)
        feed(monitor, with_answers(requests(200, 4, *CHANGES), "loop"), 700)  # the loops were accepted
        after = monitor.read(900)
        old_template = [seen for seen in read_recording(FIXTURES / "recording-1-answers.lwr") if seen.canary]
        assert feed(monitor, old_template, 900) == [("model", "notice")]
    present = {one.id: (one.kind, one.label, one.level) for one in before.incidents if one.ended is None}
    assert sorted(present.values()) == [
        ("answers", "improbable tokens", "alert"),
        ("attack", "encoded", "alert"),
        ("prompt", "prompt edited", "notice"),
        ("traffic", "new app", "alert"),
    ]
    assert {one.id for one in after.incidents} == {one.id for one in before.incidents}
    assert [one.what for one in before.actions] == ["accept", "accept", "reject", "relearn"]
    assert [one.ended for one in before.outages] == [1e9]
    assert (before.streams[0].phase, before.streams[0].learned) == ("learning", 30 / 1000)
    assert "state_damaged" not in {line["event"] for line in lines}


def test_state_format_2_with_decisions_about_a_given_baseline(tmp_path):
    copied("state-2-given", tmp_path)
    given = load_baseline(baseline_path(FIXTURES / "state-2-answers", STREAM))
    watched = Watched(tmp_path, [given])
    with watched.process:
        watched.restart()
        watched.send(900, ACCEPTED, OPEN, (0.2, "chat", "music"))
        found = watched.open()
        assert {name: (one.level, one.rejected) for name, one in found.items()} == {
            "maths": ("alert", True),
            "music": ("alert", False),
        }
        assert "billing" in [app.name for app in watched.stream.apps]
        assert "no longer rejected" in watched.monitor.undo(found["maths"].id)


def test_state_format_3_with_signatures_of_format_2(tmp_path):
    copied("state-3", tmp_path)
    (signatures,) = map(load_signatures, SignatureStore(tmp_path).files())
    with capture_logs() as lines, started(tmp_path) as monitor:
        monitor.use_signatures([signatures])
        before = monitor.read(700)
        sent = requests(200, 2, ACCEPTED, REJECTED, OPEN, CHANGES[0])
        assert not feed(monitor, with_answers(sent, "improbable tokens", of="shop"), 700)
        present = [one for one in before.incidents if one.ended is None]
        assert all(monitor.requests(one).requests[0].caller == "globex" for one in present)
    assert sorted((one.kind, one.label, one.rejected) for one in present) == [
        ("answers", "improbable tokens", False),
        ("attack", "encoded", False),
        ("traffic", "maths", False),
        ("traffic", "new app", True),
    ]
    assert "shop" in [app.name for app in before.streams[0].apps] and signatures.directions.shapes == ("encoded",)
    assert "state_damaged" not in {line["event"] for line in lines}


def test_profile_format_1():
    found = load_profile(FIXTURES / "profile-1.json")
    assert (found.model, found.prompts.count, len(found.contexts), len(found.layers)) == ("tiny", 4, 2, 5)
    assert found.entropy_floor == min(row.entropy.value for row in found.contexts)


def test_deep_signals_in_baseline_and_recording_format_1():
    (seen,) = read_recording(FIXTURES / "recording-1-deep.lwr")
    assert seen.measurements == scored(traffic(1))[0].measurements
    monitor = Monitor(baselines=[load_baseline(FIXTURES / "baseline-1-deep.safetensors")])
    assert not feed(monitor, scored(traffic(100)))
    assert feed(monitor, scored(traffic(100, seed=2), shift=2), 100) == [("deep", "notice")]


def test_trained_format_1_gives_the_values_that_it_gave():
    values = np.sin(np.arange(96, dtype=np.float32) ** 2)
    attention = Attention(1, values[:48].reshape(6, 2, 4), values[48:72].reshape(6, 1, 4), Rule(0.5))
    trace = Trace((1, 2), values[:64].reshape(4, 2, 8), (0, 1, 2, 3), (attention,))
    head = torch.nn.Linear(8, 12, bias=False)
    head.weight.data = torch.tensor(values).view(12, 8)
    lens = Lens(load_lens(FIXTURES / "lens-1.safetensors"), Unembedding(torch.nn.RMSNorm(8), head, None))
    parts = DeepSettings(phi=FIXTURES / "phi-1.safetensors", probe=FIXTURES / "probe-1.safetensors")
    found = {
        key: value
        for part in measure(trace, [lens, *load_signals(parts, None, "cpu")])
        for key, value in part.values.items()
    }
    pinned = {"lens_entropy/1": 1.01058, "phi_kl": 0.149491, "attention_flagged": 0}
    assert {key: found[key] for key in pinned} == pytest.approx(pinned, rel=1e-4)


def test_training_resumes_from_checkpoint_format_1(tmp_path):
    def finish(checkpoint):
        weights, steps = torch.nn.Parameter(torch.ones(3)), []

        def backward(step):
            steps.append(step)
            weights.square().sum().backward()
            return 0.0

        description = Description(origin=Origin(model="tiny", depth=2, hidden_size=8))
        optimise({weights: 0.1}, backward, Schedule(4, 1, 1.0, checkpoint), description)
        return steps, weights.tolist()

    steps, weights = finish(Path(shutil.copy(FIXTURES / "checkpoint-1.safetensors", tmp_path)))
    assert steps == [2, 3] and weights == pytest.approx(finish(tmp_path / "afresh")[1])
