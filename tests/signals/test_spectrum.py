import numpy as np
import pytest

from latentwatch.observation import Layout, Observation, Stream
from latentwatch.signals.profile import rank_profile
from latentwatch.signals.spectrum import WINDOW_ROWS, Ranks, SpectrumWindow, measure, ranks


def dense(rows):
    centred = rows.astype(np.float64) - rows.mean(axis=0, dtype=np.float64)
    variances = np.linalg.svd(centred, compute_uv=False) ** 2
    shares = variances[variances > 0] / variances.sum()
    return np.exp(-(shares * np.log(shares)).sum()), variances.sum() ** 2 / (variances**2).sum()


@pytest.mark.parametrize("width", [5, 576, 1500], ids=["tiny", "covariance", "gram"])
def test_the_sliding_window_matches_a_dense_float64_computation(width):
    rng, window, rows = np.random.default_rng(0), SpectrumWindow(), []
    layout, checked = Layout((1, 2), width), 0
    while checked < 2:
        states = rng.normal(size=(rng.integers(1, 5), 2, width)) / np.arange(1, width + 1) ** 0.6
        states[:, 1] += 24_000 * (np.arange(width) == 2)  # a massive activation
        states[0, 1, 3] += 3000 * (len(rows) % 300 == 0)  # and a rare outlier row
        rows += list(states.astype(np.float32))
        if window.add(Observation(Stream("m"), layout, states.astype(np.float32), np.ones(8, np.float32))):
            end = len(rows) // 512 * 512
            expected = [dense(np.array(rows[end - WINDOW_ROWS : end])[:, layer]) for layer in range(2)]
            np.testing.assert_allclose(measure(window.blocks), expected, rtol=1e-4)
            checked += 1


def test_known_spectra():
    assert ranks(np.eye(7)) == pytest.approx((7, 7))
    assert ranks(np.zeros((7, 7))) == (1, 1)


def test_the_profile_has_each_layer_and_the_maxima():
    profile = rank_profile([8, 30], [Ranks(5.0, 4.0), Ranks(9.0, 2.0)])
    assert (profile["effective_rank/8"], profile["effective_rank/max"], profile["participation_ratio/max"]) == (5, 9, 4)
