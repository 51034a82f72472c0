"""Pools the scores of a prompt's tokens: the highest running mean in each block of them.

A prompt may come in chunks, so the last tokens of one are carried over to the next. Tokens before the first that is
known, as after a hit in the prefix cache, count as 0.
"""

from __future__ import annotations

from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from latentwatch_kernels.pooling.plans import Kernel


@cache
def kernel_for(device: str) -> Kernel:
    return import_module(f"{__name__}.{'cpu' if device == 'cpu' else 'gpu'}").write_peaks
