"""The Triton kernels against float64: on a GPU if there is one, else in the interpreter.

Run by test_triton.py in a process of its own, since Triton chooses the interpreter when it is imported.
"""

import math

import numpy as np
import pytest
import torch

from latentwatch.signals.spectrum import ranks
from latentwatch_kernels import checks
from latentwatch_kernels.covariance import Moments, gram
from latentwatch_kernels.covariance import reference as covariance_reference
from latentwatch_kernels.entropy import entropy, gpu, reference
from tests.kernels.test_attention import RULES, assert_spectra
from tests.kernels.test_entropy import assert_appends, assert_statistics
from tests.kernels.test_pooling import assert_pooled

DEVICE = "cuda" if torch.cuda.is_available() else "cpu:0"  # any name but "cpu" takes the Triton path
DTYPES = [torch.float32, torch.bfloat16, torch.float16]


def random(*shape):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(sum(shape))).to(DEVICE)


def assert_entropies(logits, rows=None):
    expected = reference.entropy((logits if rows is None else logits[rows]).double().cpu())
    np.testing.assert_allclose(entropy(logits, rows, gpu.write_statistics).cpu(), expected, atol=1e-4)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(("rows", "vocabulary"), [(1, 1), (3, 1023), (2, 2049), (1, 151_937)])
def test_entropy(rows, vocabulary, dtype):
    assert_entropies((random(rows, vocabulary) * 6).to(dtype))


@pytest.mark.parametrize(("programs", "token_type"), [(1, torch.int32), (512, torch.int64)])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_token_statistics_in_one_split_and_in_many(monkeypatch, dtype, programs, token_type):
    monkeypatch.setattr(gpu, "PROGRAMS", programs)
    assert_statistics(gpu.write_statistics, (random(2, 5003) * 4).to(dtype)[:, :5000], token_type)


def test_the_kernel_appends_to_a_sheet():
    assert_appends(gpu.write_statistics, DEVICE)


def test_entropy_of_chosen_rows_with_strides():
    assert_entropies(random(6, 9000)[:, :8001:2], torch.tensor([5, 0, 5], device=DEVICE))
    assert entropy(random(2, 5), torch.zeros(0, dtype=torch.long, device=DEVICE), gpu.write_statistics).shape == (0,)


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
    assert entropy(logits, None, gpu.write_statistics).isnan().tolist() == [True, True, True, False]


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


@pytest.mark.parametrize("form", ["covariance", "gram"])
def test_the_ranks_match_float64_beside_a_massive_activation_and_an_outlier(form):
    rows = random(150, 300) / torch.arange(1, 301, device=DEVICE) ** 0.6
    rows[:, 2] += 24_000
    rows[7, 3] += 30
    moments = Moments(300, DEVICE)
    moments.update(rows)
    found = moments.scatter() if form == "covariance" else gram(rows, DEVICE)
    assert ranks(found) == pytest.approx(ranks(covariance_reference.covariance(rows.cpu())), rel=1e-4)


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("shape", [(1, 1, 1, 2), (33, 4, 2, 16), (97, 2, 1, 40)])
def test_attention_spectra(shape, rule):
    assert_spectra(*shape, rule, DEVICE)


@pytest.mark.parametrize("chunks", [[1], [130], [3, 70, 20, 1]])
def test_pooling(chunks):
    assert_pooled(DEVICE, chunks)


def test_the_start_up_checks_pass():
    checks.check_pooling(DEVICE)
    checks.check_covariance(DEVICE)
    checks.check_attention(DEVICE)
