from dataclasses import fields
from pathlib import Path

import numpy as np
import pytest

from latentwatch.baseline import fitting
from latentwatch.baseline.census import Census
from latentwatch.baseline.file import load_baseline, save_baseline
from latentwatch.baseline.learning import RUN
from latentwatch.errors import InputError
from latentwatch.monitor import Monitor
from latentwatch.observation import Layout
from tests.support.synthetic import baseline, feed, traffic


@pytest.fixture
def path(tmp_path):
    save_baseline(baseline(), tmp_path / "baseline.safetensors")
    return tmp_path / "baseline.safetensors"


def test_a_saved_baseline_loads_whole_without_its_source_data(path):
    loaded, saved = load_baseline(path), baseline()
    for name in ("info", "bands", "calibration", "repetition"):
        assert getattr(loaded, name) == getattr(saved, name)
    for field in fields(saved.space):
        assert np.array_equal(getattr(loaded.space, field.name), getattr(saved.space, field.name))
    assert loaded.canaries.keys() == saved.canaries.keys()
    assert all(np.array_equal(loaded.canaries[name].states, one.states) for name, one in saved.canaries.items())
    assert path.stat().st_mode & 0o777 == 0o600 and b"usual-" not in path.read_bytes()


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda data: b"", "not a latentwatch baseline"),
        (lambda data: data[:-1], "is corrupt"),
        (lambda data: data[:-1] + bytes([data[-1] ^ 1]), "fails its checksum"),
        (lambda data: data.replace(b'"version":"3"', b'"version":"4"'), "baseline format 4"),
        (lambda data: b"LWRECORD" + data, "it is a recording"),
    ],
)
def test_a_bad_file_is_refused_with_the_cause(path, spoil, message):
    path.write_bytes(spoil(path.read_bytes()))
    with pytest.raises(InputError, match=message):
        load_baseline(path)


def test_a_missing_file_is_named():
    with pytest.raises(InputError, match="nowhere: No such file"):
        load_baseline(Path("nowhere"))


def test_duplicates_do_not_make_a_baseline():
    with pytest.raises(InputError, match="200 distinct requests, and there are 20"):
        fitting.build_baseline(lambda: traffic(20) * 50)


def test_a_long_recording_is_thinned_evenly_in_runs(monkeypatch):
    monkeypatch.setattr(fitting, "MAX_BASELINE_REQUESTS", 3 * RUN)
    info = fitting.build_baseline(lambda: traffic(2000)).info
    assert (info.requests, info.span_seconds) == (3 * RUN, 1999)


def test_a_baseline_with_too_few_states_for_bands_says_so():
    assert "judge the ranks" in fitting.build_baseline(lambda: traffic(200)).info.warnings[0]


def test_no_mean_of_a_census_is_a_single_request():
    assert Census.of(np.eye(243, dtype=np.float32), np.zeros(243, np.uint64)).means.max() == pytest.approx(1 / 5)


def test_it_works_with_far_fewer_rows_than_dimensions_and_without_answers():
    rng, layout = np.random.default_rng(0), Layout((1, 2), 4096)
    topics = rng.normal(size=(9, 2, 4096)) * 0.5

    def draw(count, choices):
        states = (topics[rng.choice(choices, count)] + rng.normal(size=(count, 2, 4096))).astype(np.float32)
        return [traffic(1, layout=layout, states=state[None], entropies=np.ones(1, "f4"))[0] for state in states]

    learned = draw(400, range(8))
    monitor = Monitor(baselines=[fitting.build_baseline(lambda: learned)])
    assert not feed(monitor, draw(600, range(8)))
    assert ("traffic", "notice") in feed(monitor, draw(150, range(9)), 600)
