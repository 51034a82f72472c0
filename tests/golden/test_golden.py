"""What the monitor says of real states stays as it is, unless a change means to alter it."""

import json

import pytest

from tests.golden.stories import EVENTS, STORIES, events_of


@pytest.mark.parametrize("tell", STORIES)
def test_the_events_are_the_golden_ones(tell):
    assert events_of(tell) == json.loads(EVENTS.read_text())[tell.__name__]
