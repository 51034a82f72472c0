from itertools import islice

import numpy as np
import pytest
import torch

from benchmarks.naive_profile import naive_profile, naive_ranks
from latentwatch import InputError, profile_model
from latentwatch.engines.loading import load_model
from latentwatch.research.profile import bootstrap
from latentwatch.research.profile.passages import built_in_passages
from latentwatch.research.profile.selection import select
from latentwatch.signals.spectrum import ranks
from latentwatch_kernels.covariance import Moments

# Of 27 to 50 tokens, so that some end before the context does.
TEXTS = [" ".join(text.split()[i:][: 27 + i]) for i, text in enumerate(islice(built_in_passages(), 12))]


@pytest.mark.parametrize("family", ["llama", "gpt2", "gemma2"])
def test_it_matches_the_naive_protocol_and_dense_ranks_by_layer(tiny_model, family):
    model = load_model(tiny_model(family))
    found = profile_model(model.network, TEXTS, tokenizer=model.tokenizer, context=40)
    prompts = [model.tokenizer(text).input_ids[:40] for text in TEXTS]
    assert 0 < found.prompts.cut < found.prompts.count == 12
    figures = (found.entropy_floor, found.effective_rank, found.participation_ratio)
    assert figures == pytest.approx(naive_profile(model.network, prompts, 40), rel=1e-4)
    assert all(low < figure < high for figure, (low, high) in zip(figures, found.intervals.values(), strict=True))
    assert found.raw["entropy_floor"] == pytest.approx(found.entropy_floor * np.log(49_152))
    with torch.inference_mode():
        runs = [model.network(torch.tensor([tokens]), output_hidden_states=True).hidden_states for tokens in prompts]
    for layer, row in enumerate(found.layers):
        for side, first in ((row, 0), (row.without_first_token, 1)):
            expected = naive_ranks(torch.cat([run[layer][0, first:] for run in runs]))
            assert (side.effective_rank, side.participation_ratio) == pytest.approx(expected, rel=1e-4)


def test_the_bootstraps_spread_is_that_of_fresh_samples():
    rng = np.random.default_rng(0)

    def sample():
        prompts = ((rng.normal(size=(80, 1, 16)) + rng.normal(size=(80, 10, 16))) / np.arange(1, 17)).astype("f4")
        moments = Moments(16)
        moments.update(prompts.reshape(-1, 16))
        return prompts, moments

    actual = np.log([ranks(sample()[1].scatter()) for _ in range(300)]).std(axis=0)
    influences = [bootstrap.rank_influences(moments, prompts) for prompts, moments in (sample() for _ in range(10))]
    drawn = bootstrap.replicates(np.ones((80, 10)), np.ones((10, 2)), np.stack(influences, axis=1))
    assert np.log(drawn[:, :, 1:]).std(axis=0).mean(axis=0) == pytest.approx(actual, rel=0.2)


def test_selection_reads_no_further_than_it_must_and_falls_back_to_the_longest(tiny_model):
    model, supply = load_model(tiny_model()), iter(["too short", *TEXTS])
    assert select(model, supply, 3, 40).texts == TEXTS[:3] and next(supply) == TEXTS[3]
    short = select(model, ["one two", "one two three four", "x", "one two three"], 2, 200)
    assert (short.texts, short.short) == (["one two three four", "one two three"], 2)
    built_in = select(model, None, 100, 200)
    assert built_in.digest == "5152d22fd52e" and min(len(model.tokenize(text, False)) for text in built_in.texts) >= 200


def test_what_cannot_be_profiled_is_refused(tiny_model):
    model = load_model(tiny_model())
    with pytest.raises(InputError, match="two prompts"):
        profile_model(model, ["Only one prompt."])
    with pytest.raises(InputError, match="2 to 1024 tokens"):
        profile_model(model, TEXTS, context=2000)
    model.network.lm_head.weight.data[0] = torch.nan
    with pytest.raises(InputError, match="NaN"):
        profile_model(model, TEXTS, context=10)
