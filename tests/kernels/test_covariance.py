import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from latentwatch_kernels.covariance import Moments, reference


def test_the_reference_agrees_with_numpy():
    rows = np.random.default_rng(0).normal(size=(30, 5))
    np.testing.assert_allclose(reference.covariance(rows), np.cov(rows.T))


@given(st.lists(st.tuples(st.integers(0, 40), st.booleans()), max_size=8), st.sampled_from([1, 2, 17, 64]))
def test_any_mix_of_updates_and_merges_gives_the_covariance_of_all_rows(batches, width):
    rng = np.random.default_rng(width)
    moments, seen = Moments(width), []
    for count, merged in [*batches, (2, False)]:
        seen.append(rng.normal(rng.normal(size=width) * 3, size=(count, width)).astype(np.float32))
        target = Moments(width) if merged else moments
        target.update(seen[-1])
        if merged:
            moments.merge(target)
    rows = np.concatenate(seen)
    assert moments.count == len(rows)
    np.testing.assert_allclose(moments.mean(), rows.mean(axis=0, dtype=np.float64), atol=1e-6)
    np.testing.assert_allclose(moments.covariance(), reference.covariance(rows), atol=1e-4, rtol=1e-5)


def test_a_huge_mean_costs_no_precision():
    rows = np.random.default_rng(0).normal(24_000, 1, size=(2000, 8)).astype(np.float32)
    moments = Moments(8)
    for batch in np.split(rows, 100):
        moments.update(batch)
    np.testing.assert_allclose(moments.covariance(), reference.covariance(rows), atol=1e-5)


def test_wrong_widths_and_too_few_rows_are_refused():
    with pytest.raises(ValueError, match=r"\[n, 4\]"):
        Moments(4).update(np.zeros((2, 3)))
    with pytest.raises(ValueError, match="width 3"):
        Moments(4).merge(Moments(3))
    with pytest.raises(ValueError, match="two rows"):
        Moments(4).covariance()
