"""The base install runs the monitor. What needs more says which extra has it, and how to get that."""

from __future__ import annotations

import json
import shlex
from importlib import metadata
from importlib.util import find_spec

from latentwatch.errors import InputError

_MODULES = {"torch": ("torch", "transformers"), "html": ("matplotlib",), "probe": ("sklearn",), "parquet": ("pyarrow",)}


def need_extra(extra: str, purpose: str) -> None:
    if not all(map(find_spec, _MODULES[extra])):
        requirement = shlex.quote(f"latentwatch[{extra}]{_origin()}")
        raise InputError(f"{purpose} needs the {extra} extra: pip install {requirement}")


def _origin() -> str:
    """Where pip took this install from. By its name alone, pip might take someone else's package."""
    try:
        record = json.loads(metadata.distribution("latentwatch").read_text("direct_url.json") or "")
    except (metadata.PackageNotFoundError, ValueError):
        return ""
    if vcs := record.get("vcs_info"):
        url = record["url"].replace("file:///", "file://localhost/")  # older pips want a host after `git+`
        return f" @ {vcs['vcs']}+{url}@{vcs['commit_id']}"
    return f" @ {record['url']}"
