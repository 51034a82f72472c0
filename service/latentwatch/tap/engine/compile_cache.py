"""Keeps vLLM from loading a graph that was compiled with other hooks, or none: hooks are not in its cache key."""

from __future__ import annotations

import hashlib
from pathlib import Path
from typing import Any


def change_key(config: Any, hooks: str) -> None:
    """Makes the description of the hooks part of the key."""
    extra, digest = config.additional_config, hashlib.sha256(hooks.encode()).hexdigest()[:16]
    if isinstance(extra, dict):
        extra["latentwatch"] = hooks
    else:  # a platform's own object, which may be frozen
        if factors := getattr(extra, "compile_factors", None):
            object.__setattr__(extra, "compile_factors", lambda: {**factors(), "latentwatch": hooks})
        if compute_hash := getattr(extra, "compute_hash", None):
            object.__setattr__(extra, "compute_hash", lambda: f"{compute_hash()}{digest}")
    if folder := config.compilation_config.cache_dir:  # one that the operator names is used whatever the key
        config.compilation_config.cache_dir = str(Path(folder, f"latentwatch-{digest}"))
