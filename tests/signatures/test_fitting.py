"""The built-in examples, the fit, and the file."""

import random
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from latentwatch.errors import InputError
from latentwatch.prompts import as_text
from latentwatch.signals.vectors import unit
from latentwatch.signatures.examples import FEWEST_BUILT_IN, built_in_examples
from latentwatch.signatures.file import load_signatures, save_signatures
from latentwatch.signatures.fitting import check_examples, example_state, fit_signatures
from latentwatch.signatures.shapes import SHAPES
from latentwatch.signatures.texts import read_texts
from tests.support.marked import requests
from tests.support.signed import labelled, signatures
from tests.support.synthetic import LAYOUT, STREAM


def prompts(observations):
    return unit(np.array([seen.states[0] for seen in observations]))


def matched(found, observations):
    """Gives the share of these requests of the shop that match each shape."""
    usual = prompts(requests(300, 1, apps=["shop"])).mean(axis=0)
    scores = found.shape_scores(found.project(prompts(observations)) - found.project(usual[None]))
    return dict(zip(found.shapes, (scores >= 1).mean(axis=0).round(2).tolist(), strict=True))


def test_the_fewest_built_in_examples_can_be_fitted_and_begin_the_whole_list():
    few, every = built_in_examples(FEWEST_BUILT_IN), built_in_examples()
    check_examples(few)
    assert few == every[:FEWEST_BUILT_IN]
    assert {one.label for one in few if one.attack} == set(SHAPES)
    assert len({one.label for one in few if one.label and not one.attack}) >= 25
    texts = Counter(as_text(one.request.prompt) for one in every)
    assert len(texts) > 0.98 * len(every) and max(map(len, texts)) < 2000


@pytest.mark.parametrize("shape", SHAPES)
@given(request=st.text(min_size=1, max_size=200), seed=st.integers(0, 1000))
def test_a_shape_takes_any_request(shape, request, seed):
    text = SHAPES[shape](request, random.Random(seed), read_texts("everyday")["documents"])
    assert text.encode() and len(text) < 3000


@pytest.mark.parametrize("width", [4096, 96], ids=["whole", "sketched"])
def test_a_shape_is_found_in_an_app_that_no_example_had_and_what_is_only_far_out_is_not(width, monkeypatch):
    monkeypatch.setattr("latentwatch.signatures.bank.WIDTH", width)
    examples, observations = labelled()
    found = fit_signatures(STREAM, LAYOUT, examples, list(map(example_state, observations)))
    assert matched(found, requests(100, 2, (1, "shop", "encoded"))) == {
        "encoded": pytest.approx(1, abs=0.1),
        "flooded": 0,
    }
    far = [
        replace(seen, states=seen.states * np.random.default_rng(0).normal(size=96).astype("f4"))
        for seen in observations
    ]
    assert matched(found, requests(500, 3, (0.5, "shop", "law"), apps=["shop"]) + far[:50]) == {
        "encoded": 0,
        "flooded": 0,
    }


def test_states_that_never_vary_give_signatures_that_match_nothing():
    examples, observations = labelled(400)
    found = fit_signatures(STREAM, LAYOUT, examples, [example_state(observations[0])] * len(examples))
    assert np.isfinite(found.projection).all() and not any(matched(found, observations).values())


def test_a_file_is_private_and_scores_as_what_was_saved(tmp_path):
    save_signatures(signatures(), path := tmp_path / "signatures")
    some = prompts(requests(5, 1))
    assert path.stat().st_mode & 0o777 == 0o600
    assert np.array_equal(load_signatures(path).project(some), signatures().project(some))


@pytest.mark.parametrize(
    "change",
    [
        lambda good: {"hidden_size": 97},
        lambda good: {"scales": 0 * good.scales},
        lambda good: {"projection": good.projection[1:]},
        lambda good: {"thresholds": good.thresholds[1:]},
        lambda good: {"labels": good.labels[::-1]},
        lambda good: {"labels": (replace(good.labels[0], name="a\nb"), *good.labels[1:])},
    ],
)
def test_a_file_that_scoring_could_not_use_is_refused(tmp_path, change):
    save_signatures(replace(signatures(), **change(signatures())), path := tmp_path / "signatures")
    with pytest.raises(InputError, match="corrupt"):
        load_signatures(path)


def test_signatures_format_1():
    found = load_signatures(Path(__file__).parents[1] / "fixtures/signatures-1.safetensors")
    assert not found.difference(STREAM, LAYOUT)
    assert matched(found, requests(100, 2, (1, "shop", "flooded"))) == {"encoded": 0, "flooded": 1}
