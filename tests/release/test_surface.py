"""All that release 0.2.0's pages for users show is still offered. Additions pass."""

import pytest

from tests.release import surface


def released(name):
    return set((surface.PINS / f"{name}.txt").read_text().splitlines())


@pytest.mark.parametrize("name", surface.SURFACES)
def test_nothing_released_is_gone_or_changed(name):
    assert sorted(released(name) - set(surface.SURFACES[name]())) == []


def test_no_released_command_has_a_new_required_option():
    commands = released("commands")
    required = (fact for fact in surface.commands() if fact.endswith(" = required"))
    assert {fact for fact in required if fact.rsplit(" ", 3)[0] in commands} <= commands
