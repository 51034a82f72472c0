"""Release 0.1.0's signals, bands and events, on real states."""

import json
from functools import cache

import numpy as np
import pytest

from tests.release import scenarios
from tests.release.scenarios import PINS


def pinned(name):
    return json.loads((PINS / f"{name}.json").read_text())


def assert_close(found, released, name, rtol=1e-3, atol=0.0):
    """OpenBLAS's kernels for three generations of CPU differ by 2e-5 at most. None must meet None."""
    numbers = np.array(found[name], float), np.array(released[name], float)
    np.testing.assert_allclose(*numbers, rtol=rtol, atol=atol, err_msg=name)


@cache
def trail(scenario):
    return scenarios.trail(scenarios.TRAILS[scenario]())


@pytest.mark.parametrize("scenario", scenarios.TRAILS)
def test_profile_signals_against_the_released_baseline(scenario):
    released = pinned(f"scores-{scenario}")
    for name in (name for name in released if "score" not in name):
        assert_close(trail(scenario), released, name)


@pytest.mark.parametrize("scenario", scenarios.EVENTS)
def test_events_against_the_released_baseline(scenario):
    """A baseline of that release raises what it raised, at about the same request.

    It knows nothing of look-alikes, so a topic must first outlast a burst.
    """
    found, released = scenarios.events(scenarios.EVENTS[scenario]()), pinned("events")[scenario]
    assert [event[:2] for event in found] == [event[:2] for event in released]
    assert all(now[2] <= then[2] + 50 for now, then in zip(found, released, strict=True))


def test_the_same_observations_give_the_same_bands():
    found, released = scenarios.limits(scenarios.fresh_baseline()), pinned("limits")
    for name in released:
        assert_close(found, released, name, rtol=2e-3)
