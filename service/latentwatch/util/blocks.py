"""Finding a decoder's blocks, in vLLM's models and in transformers' alike."""

from __future__ import annotations

from typing import Any

import torch


def find_blocks(model: Any, depth: int) -> list[torch.nn.Module]:
    """The decoder's blocks, if exactly one list of them has the model's depth."""
    decoder = model.get_language_model() if hasattr(model, "get_language_model") else model
    lists = [
        module
        for name, module in decoder.named_modules()
        if isinstance(module, torch.nn.ModuleList) and len(module) == depth and name.split(".")[-1] in ("layers", "h")
    ]
    return list(lists[0]) if len(lists) == 1 else []
