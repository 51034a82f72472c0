from functools import cache

import pytest

from benchmarks.canaries import faults
from latentwatch.engines.loading import load_model

CHANGES = {
    "healthy": faults.Healthy,
    "weights": faults.altered(slice(None), faults.noise(0.1)),
    "fp8": faults.Fp8Cache,
    "rope": faults.slow_rope,
    "turns": faults.dropping("system", "assistant", "tool"),
    "tool": faults.dropping("tool"),
    "bos": faults.TwoBos,
    "space": faults.template(lambda text: text.replace("assistant\n", "assistant ")),
    "decode": faults.PermutedInDecode,
    "cache": faults.CorruptCacheHits,
    "monday": faults.dated("Monday 28 Dec 2026"),
    "friday": faults.dated("Friday 1 Jan 2027"),
    "friday, edited": faults.dated("Friday 1 Jan 2027", "friendly"),
}


@pytest.fixture(scope="session")
def model(tiny_model):
    return load_model(tiny_model())


@pytest.fixture(scope="session")
def played(model):
    """Gives the tiny model's round after one of the changes."""
    return cache(lambda change: CHANGES[change](model).round())
