import numpy as np
import pytest

from latentwatch.signals.entropy import BUCKETS, WINDOW, EntropyFloor
from tests.support.synthetic import traffic


def test_the_floor_is_a_quantile_of_minima_over_the_window_and_the_histogram_counts_all():
    signal, requests = EntropyFloor(), traffic(WINDOW + 100)
    assert signal.floor() is None and signal.minimum() is None
    for seen in requests:
        signal.add(seen)
    floors = np.array([seen.entropies.min() for seen in requests])
    assert signal.floor() == pytest.approx(np.quantile(floors[-WINDOW:], 0.1))
    assert signal.minimum() == floors[-WINDOW:].min()
    assert list(np.cumsum(signal.bucket_counts)) == [*((floors <= bound).sum() for bound in BUCKETS), len(floors)]

    before = signal.floor()
    signal.add(traffic(1, entropies=np.zeros(8, np.float32))[0])
    assert signal.minimum() == 0 and signal.floor() == pytest.approx(before, rel=0.1)
