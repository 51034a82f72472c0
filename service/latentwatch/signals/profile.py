"""The three signals of Latent Performance Profiling under one set of names."""

from __future__ import annotations

from collections.abc import Sequence

from latentwatch.signals.spectrum import Ranks

ENTROPY_FLOOR = "entropy_floor"
Profile = dict[str, float]  # `entropy_floor`, `effective_rank/15`, `participation_ratio/max` and so on


def profile_keys(layers: Sequence[int]) -> list[str]:
    return [ENTROPY_FLOOR, *(f"{name}/{layer}" for name in Ranks._fields for layer in (*layers, "max"))]


def split_key(key: str) -> tuple[str, str]:
    """The signal's name and its layer."""
    name, _, layer = key.partition("/")
    return name, layer


def rank_profile(layers: Sequence[int], measured: Sequence[Ranks]) -> Profile:
    profile: Profile = {}
    for name, values in zip(Ranks._fields, zip(*measured, strict=True), strict=True):
        profile |= {f"{name}/{layer}": value for layer, value in zip(layers, values, strict=True)}
        profile[f"{name}/max"] = max(values)
    return profile
