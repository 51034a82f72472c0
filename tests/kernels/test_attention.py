import math

import pytest
import torch

from latentwatch_kernels.attention import Rule, attention_spectra, reference

RULES = [Rule(0.25), Rule(0.25, window=1), Rule(0.3, window=40, softcap=2.0)]


def assert_spectra(tokens, heads, key_heads, size, rule, device="cpu"):
    values = torch.randn(tokens, heads + key_heads, size, generator=torch.Generator().manual_seed(tokens))
    sides = values[:, :heads], values[:, heads:]
    found = attention_spectra(*sides, rule, device)
    for ours, dense in zip(found, reference.attention_spectra(*sides, rule), strict=True):
        torch.testing.assert_close(ours.double().cpu(), dense, atol=1e-5, rtol=0)


def test_the_reference_gives_known_values_for_even_attention():
    found = reference.attention_spectra(torch.zeros(2, 1, 4), torch.zeros(2, 1, 4), Rule(1.0))
    assert found.laplacian.tolist() == [[0, 1.5 / 2 - 1]] and found.attention.tolist() == [[1, 0.5]]
    assert found.log_det.item() == pytest.approx(math.log(0.5) / 2)


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("shape", [(1, 1, 1, 2), (64, 2, 2, 16), (65, 9, 3, 64), (150, 4, 1, 24)])
def test_it_matches_dense_eigenvalues(shape, rule):
    assert_spectra(*shape, rule)


def test_its_largest_tensor_grows_with_the_length_and_not_with_its_square():
    class Largest(torch.overrides.TorchFunctionMode):
        size = 0

        def __torch_function__(self, function, types, arguments=(), keywords=None):
            result = function(*arguments, **(keywords or {}))
            self.size = max(self.size, result.numel() if isinstance(result, torch.Tensor) else 0)
            return result

    def largest(tokens):
        with Largest() as seen:
            attention_spectra(torch.ones(tokens, 2, 4), torch.ones(tokens, 1, 4), Rule(1.0))
        return seen.size

    assert largest(1024) == 4 * largest(256)


def test_heads_that_do_not_share_keys_evenly_are_refused():
    with pytest.raises(ValueError, match="do not belong together"):
        attention_spectra(torch.ones(5, 3, 4), torch.ones(5, 2, 4), Rule(1.0))
