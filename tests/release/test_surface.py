"""All that release 0.1.0 offered is still offered. Additions pass."""

import pytest

from tests.release import surface
from tests.release.scenarios import PINS

# Defaults that have moved on. Each value is still accepted.
REPLACED = {'vllm.image = "vllm/vllm-openai:v0.32.0"', 'prometheusRule.runbookUrl = "docs/runbooks.md"'}


def released(name):
    return set((PINS / f"{name}.txt").read_text().splitlines())


@pytest.mark.parametrize("name", surface.SURFACES)
def test_nothing_released_is_gone_or_changed(name):
    assert sorted(released(name) - REPLACED - set(surface.SURFACES[name]())) == []


def test_no_released_metric_has_a_series_with_other_labels():
    names = {fact.split()[0] for fact in released("metrics")}
    assert {fact for fact in surface.metrics() if fact.split()[0] in names} <= released("metrics")


def test_no_released_command_has_a_new_required_option():
    commands = released("commands")
    required = (fact for fact in surface.commands() if fact.endswith(" = required"))
    assert {fact for fact in required if fact.rsplit(" ", 3)[0] in commands} <= commands
