import math

import numpy as np
import pytest
import torch

from latentwatch_kernels.entropy import columns, entropy, kernel_for, reference, token_statistics, unfused
from latentwatch_kernels.entropy.plans import Sheet, make_plan

DTYPES = [torch.float32, torch.bfloat16, torch.float16]
KERNELS = [kernel_for("cpu"), unfused.write_statistics]


def random_logits(rows, vocabulary, dtype=torch.float32):
    generator = torch.Generator().manual_seed(vocabulary)
    return (torch.randn(rows, vocabulary, generator=generator) * torch.linspace(0.1, 12, rows)[:, None]).to(dtype)


def test_the_reference_gives_known_values():
    found = reference.entropy([[0, 0, 0, 0], [5, -np.inf, -np.inf, -np.inf], [1, 1, -np.inf, -np.inf]])
    np.testing.assert_allclose(found, [math.log(4), 0, math.log(2)], atol=1e-12)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("vocabulary", [1, 7, 1023, 49_152, 65_537, 262_145])
def test_it_matches_the_reference(vocabulary, dtype):
    logits = random_logits(4, vocabulary, dtype)
    before = logits.clone()
    np.testing.assert_allclose(entropy(logits), reference.entropy(logits.double()), atol=1e-4)
    assert torch.equal(logits, before)


def test_it_reads_chosen_rows_of_a_padded_and_strided_tensor():
    logits = random_logits(6, 4000)[:, :3001:2]
    rows = torch.tensor([5, 0, 5])
    np.testing.assert_allclose(entropy(logits, rows), reference.entropy(logits[rows]), atol=1e-4)
    assert entropy(logits, rows[:0]).shape == (0,)


def test_masked_logits_have_no_probability_and_an_offset_changes_nothing():
    logits = random_logits(3, 200_000) + 3000
    logits[0, :150_000] = logits[1, 10:] = -math.inf
    np.testing.assert_allclose(entropy(logits), reference.entropy(logits), atol=1e-4)


@pytest.mark.parametrize("dtype", DTYPES)
def test_a_row_of_negative_logits(dtype):
    logits = -random_logits(3, 5000, dtype).abs() - 200
    logits[0, 7], logits[1, 9] = -0.0, -math.inf
    np.testing.assert_allclose(entropy(logits), reference.entropy(logits.double()), atol=1e-4)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("value", [math.nan, -math.nan, math.inf])
def test_a_broken_row_gives_nan_and_spares_the_others(value, dtype):
    logits = random_logits(3, 100, dtype)
    logits[0, 17], logits[1] = value, -math.inf
    assert entropy(logits).isnan().tolist() == [True, True, False]


def test_a_wrong_shape_is_refused():
    with pytest.raises(ValueError, match="rows, vocabulary"):
        entropy(torch.zeros(5))


def test_the_fallback_agrees_with_the_kernel():
    logits, rows = random_logits(4, 1000, torch.bfloat16), torch.tensor([2, 0, 1])
    logits[0, :500], logits[1, 3] = -math.inf, math.nan
    np.testing.assert_allclose(entropy(logits, rows, unfused.write_statistics), entropy(logits, rows), atol=1e-4)


def assert_statistics(kernel, logits, token_type=torch.int64):
    """Each row is read thrice, out of order: its likeliest token, its least likely one, and one in between."""
    order = logits.float().argsort(dim=1)
    tokens = order[:, [-1, 0, -min(3, order.shape[1])]].to(token_type).contiguous()
    places = list(range(tokens.numel()))[::-1]
    rows, temperatures = [place // 3 for place in places], [(0.0, 0.7, 1.0, 1.6)[place % 4] for place in places]
    plan = make_plan(rows, places, temperatures, logits.device)
    expected = reference.token_statistics(logits[rows].double().cpu(), tokens.view(-1)[places].tolist(), temperatures)
    for _ in range(2):  # a plan serves for many steps
        found = token_statistics(logits, tokens, plan, kernel).cpu().numpy()
        np.testing.assert_allclose(found, expected, atol=2e-4, rtol=1e-5)
        np.testing.assert_allclose(found[:, columns.TAIL], expected[:, columns.TAIL], atol=1e-28, rtol=1e-3)


def test_the_reference_gives_known_statistics():
    (found,) = reference.token_statistics([np.log([1, 2, 2, 4])], [1], [0.5])
    spread = np.array([1, 2, 2, 4]) / 9
    expected = (-(spread * np.log(spread)).sum(), math.log(2 / 9), math.log(2), math.log(4), 5 / 25, 16 / 25, 1)
    np.testing.assert_allclose(found, expected)


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("vocabulary", [1, 7, 1023, 65_537])
def test_the_chosen_tokens_statistics_match_the_reference(vocabulary, dtype, kernel):
    assert_statistics(kernel, random_logits(4, vocabulary + 5, dtype)[:, :vocabulary], torch.int32)


@pytest.mark.parametrize("kernel", KERNELS)
def test_a_token_outside_the_vocabulary_is_handed_back_and_reads_nothing_outside(kernel):
    logits, tokens = random_logits(1, 100), torch.tensor([-1, 2**40, 0])
    found = token_statistics(logits, tokens, make_plan([0] * 3, range(3), [1.0] * 3, logits.device), kernel)
    assert found[:, columns.TOKEN].tolist() == [-1, 2**40, 0] and (found[:, : columns.TOKEN] == found[2, :-1]).all()


def assert_appends(kernel, device="cpu"):
    """Only the plan's leading rows are written, at their place, and tokens beyond a request's count become -1."""
    logits, tokens = random_logits(6, 1500).to(device), torch.arange(10, 16, device=device).view(2, 3)
    sheet = Sheet.for_plan(make_plan(range(6), range(6), [0.7] * 6, device), 1500, 9)
    sheet.out.fill_(7)
    kernel(logits, tokens, torch.tensor([3, 1], dtype=torch.int32, device=device), sheet, 5, 2)
    found = sheet.out.cpu()
    assert found[:, columns.TOKEN].tolist() == [7, 7, 10, 11, 12, 13, -1, 7, 7] and (found[[0, 1, 7, 8]] == 7).all()
    expected = reference.token_statistics(logits[:4].cpu(), range(10, 14), [0.7] * 4)
    np.testing.assert_allclose(found[2:6], expected, atol=2e-4, rtol=1e-5)


@pytest.mark.parametrize("kernel", KERNELS)
def test_a_kernel_appends_to_a_sheet(kernel):
    assert_appends(kernel)
