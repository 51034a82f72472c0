"""Paths in the Hugging Face cache. With HF_HUB_OFFLINE, vLLM puts one in the place of a model's name."""

from __future__ import annotations

import re
from typing import NamedTuple

_SNAPSHOT = re.compile(r"/models--([^/]+)/snapshots/([0-9a-f]{40})/?$")


class Snapshot(NamedTuple):
    model: str
    commit: str | None


def snapshot_of(name: str) -> Snapshot:
    """Any other name or path stands for itself, at no known commit."""
    found = _SNAPSHOT.search(name)
    return Snapshot(found[1].replace("--", "/"), found[2]) if found else Snapshot(name, None)
