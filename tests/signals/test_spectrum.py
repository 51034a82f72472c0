from unittest.mock import patch

import numpy as np
import pytest

from latentwatch.monitor.work import Inline
from latentwatch.observation import Layout, Observation, Stream
from latentwatch.signals.profile import rank_profile
from latentwatch.signals.profiler import Profiler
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


def test_a_busy_stream_keeps_states_only_before_a_measurement_and_still_measures_the_latest():
    rng, layout, profiler, measured = np.random.default_rng(0), Layout((1,), 8), Profiler(60, "cpu", Inline()), {}
    with patch.object(SpectrumWindow, "add", autospec=True, side_effect=SpectrumWindow.add) as stored:
        for step in range(13_000):
            time = step / 200
            states = rng.normal(size=(4, 1, 8)) * (np.arange(8) < (8 if time < 55 else 2))
            profiler.add(Observation(Stream("m"), layout, states.astype(np.float32), np.ones(8, np.float32)), time)
            if profiler.poll(time):
                measured[round(time)] = max(value for key, value in profiler.profile().items() if "rank" in key)
    assert list(measured) == [1, 61] and list(measured.values()) == pytest.approx([8, 2], rel=0.05)
    assert stored.call_count < 0.25 * 13_000
