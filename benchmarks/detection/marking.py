"""The marks of a set of prompts. They are cached for as long as the prompts and the code that marks stay the same."""

from __future__ import annotations

import hashlib
import json
from functools import cache
from pathlib import Path
from typing import Any

from latentwatch.observation import Observation
from latentwatch.util.files import replacing

HAS_MARKS = "marks" in Observation.__dataclass_fields__  # an earlier release, run for comparison, has none


def marks_of(model: str, prompts: Any, folder: Path) -> list[dict[str, Any]]:
    """The fields that the tap would give each prompt's observation."""
    from latentwatch.observation import marks

    path = folder / f"{digest(Path(marks.__file__).read_text(), repr(prompts))}.json"
    if not path.exists():
        tokenizer = _tokenizer(model)
        marker, tokens = marks.PromptMarker(tokenizer), tokenizer(prompts.rendered(tokenizer), verbose=False).input_ids
        folder.mkdir(exist_ok=True)
        with replacing(path) as file:
            file.write(json.dumps([(marker.marks(prompt), marker.is_dated(prompt)) for prompt in tokens]).encode())
    return [{"marks": tuple(found), "dated": dated} for found, dated in json.loads(path.read_text())]


def digest(*parts: str | bytes) -> str:
    """A name for a cached file, made from all that its content depends on."""
    joined = b"\0".join(part.encode() if isinstance(part, str) else part for part in parts)
    return hashlib.sha256(joined).hexdigest()[:16]


@cache
def _tokenizer(model: str) -> Any:
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(model)
