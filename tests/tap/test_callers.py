import hashlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from latentwatch.observation.callers import MAX_CALLER, caller_name
from latentwatch.tap.settings import read_settings


@given(st.text(st.characters(), max_size=300) | st.integers() | st.floats() | st.lists(st.text()) | st.none())
def test_any_name_is_made_fit_for_the_wire_once(given):
    name = caller_name(given)
    assert len(name) <= MAX_CALLER and name.isprintable() and caller_name(name.encode().decode()) == name


def test_long_names_that_differ_only_at_their_ends_stay_apart():
    assert caller_name("x" * 500 + "a") != caller_name("x" * 500 + "b")


@pytest.mark.parametrize(
    ("variables", "sent"),
    [
        ({}, "globex"),
        ({"CALLERS": "hashed"}, hashlib.sha256(b"globex").hexdigest()[:16]),
        ({"CALLERS": "hashed", "CALLER_SALT": "pepper"}, hashlib.sha256(b"pepperglobex").hexdigest()[:16]),
        ({"CALLERS": "off"}, ""),
        ({"CALLERS": "hash"}, ""),
    ],
)
def test_callers_are_hashed_or_left_out_and_a_mistyped_setting_reveals_none(variables, sent):
    settings, mistakes = read_settings({f"LATENTWATCH_{name}": value for name, value in variables.items()})
    assert (settings.name_caller("globex"), settings.name_caller(None)) == (sent, "")
    assert bool(mistakes) == (variables == {"CALLERS": "hash"})
