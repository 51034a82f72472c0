"""The base install runs the monitor. What needs more says which extra has it."""

from __future__ import annotations

from importlib.util import find_spec

from latentwatch.errors import InputError

_MODULES = {"torch": ("torch", "transformers"), "html": ("matplotlib",), "parquet": ("pyarrow",)}


def need_extra(extra: str, purpose: str) -> None:
    if not all(map(find_spec, _MODULES[extra])):
        raise InputError(f'{purpose} needs the {extra} extra: run pip install ".[{extra}]" in the checkout.')
