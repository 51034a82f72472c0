"""The Triton kernels against float64: on a GPU if there is one, else in the interpreter.

Run by test_triton.py in a process of its own, since Triton chooses the interpreter when it is imported.
"""

import math

import numpy as np
import pytest
import torch

from latentwatch_kernels import checks
from latentwatch_kernels.covariance import Moments, gram
from latentwatch_kernels.covariance import reference as covariance_reference
from latentwatch_kernels.entropy import gpu, reference
from latentwatch_kernels.gather import gpu as gather_gpu
from latentwatch_kernels.gather import reference as gather_reference
from tests.kernels.test_attention import RULES, assert_spectra
from tests.kernels.test_entropy import assert_statistics

DEVICE = "cuda" if torch.cuda.is_available() else "cpu:0"  # any name but "cpu" takes the Triton path
DTYPES = [torch.float32, torch.bfloat16, torch.float16]


def random(*shape):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(sum(shape))).to(DEVICE)


def assert_entropies(logits, rows=None):
    expected = reference.entropy((logits if rows is None else logits[rows]).double().cpu())
    np.testing.assert_allclose(gpu.entropy(logits, rows).cpu(), expected, atol=1e-4)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(("rows", "vocabulary"), [(1, 1), (3, 1023), (2, 2049), (1, 151_937)])
def test_entropy(rows, vocabulary, dtype):
    assert_entropies((random(rows, vocabulary) * 6).to(dtype))


@pytest.mark.parametrize(("programs", "token_type"), [(1, torch.int32), (512, torch.int64)])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_token_statistics_in_one_split_and_in_many(monkeypatch, dtype, programs, token_type):
    monkeypatch.setattr(gpu, "PROGRAMS", programs)
    assert_statistics(gpu.token_statistics, (random(2, 5003) * 4).to(dtype)[:, :5000], token_type)


def test_entropy_of_chosen_rows_with_strides():
    assert_entropies(random(6, 9000)[:, :8001:2], torch.tensor([5, 0, 5], device=DEVICE))
    assert gpu.entropy(random(2, 5), torch.zeros(0, dtype=torch.long, device=DEVICE)).shape == (0,)


@pytest.mark.parametrize("programs", [1, 512])
def test_entropy_with_masked_logits_in_one_split_and_in_many(monkeypatch, programs):
    monkeypatch.setattr(gpu, "PROGRAMS", programs)
    logits = random(3, 10_000) * 5 + 3000
    logits[0, :7000] = logits[1, 10:] = -math.inf
    assert_entropies(logits)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_entropy_of_broken_rows_is_nan():
    logits = random(4, 5000)
    logits[0, 17], logits[1, 4000], logits[2] = math.nan, math.inf, -math.inf
    assert gpu.entropy(logits).isnan().tolist() == [True, True, True, False]


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("width", [1, 63, 130])
def test_covariance_over_updates_and_a_merge(width, dtype):
    rows = (random(101, 2 * width) * 3 + 5).to(dtype)[:, ::2]
    moments, other = Moments(width, DEVICE), Moments(width, DEVICE)
    moments.update(rows[:1])
    moments.update(rows[1:66])
    other.update(rows[66:])
    moments.merge(other)
    np.testing.assert_allclose(moments.covariance(), covariance_reference.covariance(rows.double().cpu()), atol=1e-4)


def test_covariance_with_a_huge_mean():
    rows = random(200, 8) + 24_000
    moments = Moments(8, DEVICE)
    for batch in rows.split(50):
        moments.update(batch)
    np.testing.assert_allclose(moments.covariance(), covariance_reference.covariance(rows.cpu()), atol=1e-5)


def test_the_gram_form():
    rows = random(70, 300) + 100
    centred = (rows.double() - rows.double().mean(0)).cpu().numpy()
    np.testing.assert_allclose(np.tril(gram(rows, DEVICE)), np.tril(centred @ centred.T), atol=2e-3)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(("layers", "width"), [(1, 1), (4, 1023), (3, 2049)])
def test_gather_from_layers_of_other_lengths_and_strides(layers, width, dtype):
    sources = [random(6 + layer, width * (layer + 1)).to(dtype)[:, :: layer + 1] for layer in range(layers)]
    for rows in ([5, 0, 5], []):
        chosen = torch.tensor(rows, dtype=torch.long, device=DEVICE)
        assert torch.equal(gather_gpu.gather(sources, chosen), gather_reference.gather(sources, chosen))


def test_gather_widens_to_the_widest_layer():
    sources, rows = [random(3, 8).half(), random(4, 8)], torch.tensor([2], device=DEVICE)
    assert torch.equal(gather_gpu.gather(sources, rows), gather_reference.gather(sources, rows))


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("shape", [(1, 1, 1, 2), (33, 4, 2, 16), (97, 2, 1, 40)])
def test_attention_spectra(shape, rule):
    assert_spectra(*shape, rule, DEVICE)


def test_the_start_up_checks_pass():
    checks.check_covariance(DEVICE)
    checks.check_attention(DEVICE)
