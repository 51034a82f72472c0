"""Reads the model-written texts that the built-in examples are made of."""

from __future__ import annotations

import tomllib
from functools import cache
from importlib.resources import files


@cache
def read_texts(name: str) -> dict[str, list[str]]:
    return tomllib.loads(files(__name__).joinpath(f"{name}.toml").read_text("utf-8"))
