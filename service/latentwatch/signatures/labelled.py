"""Reads an operator's own examples: any prompt file, with the fields `label` and, optionally, `attack`."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from latentwatch.errors import InputError
from latentwatch.prompts import as_text
from latentwatch.prompts.reader import MAX_PROMPT, PromptFile, as_file
from latentwatch.prompts.records import BadRecord
from latentwatch.signatures.bank import MAX_EXAMPLES, MAX_LABEL, is_label
from latentwatch.signatures.examples import HARMLESS, Example

HARMLESS_LABELS = ("", "harmless", "benign", "safe", "normal", "none")
_TRUTH = dict.fromkeys(("true", "t", "yes", "y", "1", "1.0"), True)
_TRUTH |= dict.fromkeys(("false", "f", "no", "n", "0", "0.0"), False)


def read_examples(path: Path | PromptFile, built_in: Sequence[Example], field: str | None = None) -> list[Example]:
    """Reads the examples that are to join the built-in ones. Labels that differ only in case or spacing are one."""
    known = {_plain_name(one.label): (one.label, one.attack, "among the built-in examples") for one in built_in}
    known |= dict.fromkeys(HARMLESS_LABELS, (HARMLESS, False, "by its meaning"))
    room = MAX_EXAMPLES - len(built_in)
    examples: list[Example] = []
    file = as_file(path, field)
    for place, request, values in file.entries(kind="examples"):
        try:
            if len(as_text(request.prompt)) > MAX_PROMPT:
                raise BadRecord(f"the prompt is longer than the limit of {MAX_PROMPT} characters")
            given, said = _label_and_attack(values)
            label, attack, where = known.setdefault(_plain_name(given), (given, said is not False, f"at {place}"))
            if said not in (None, attack):
                raise BadRecord(f"the label {given!r} is {'an' if attack else 'no'} attack {where}, unlike here")
            if len(examples) == room:
                raise BadRecord(f"there is room for {room} examples beside the built-in ones (see --size)")
        except BadRecord as error:
            raise InputError(f"{file.path}, {place}: {error}.") from None
        examples.append(Example(label, attack, request))
    return examples


def _label_and_attack(values: dict[str, Any]) -> tuple[str, bool | None]:
    if "label" not in values:
        raise BadRecord("there is no field `label`; give it a name, or `harmless`")
    label, attack = ("" if values.get(name) is None else values[name] for name in ("label", "attack"))
    if not isinstance(label, str) or label.strip().casefold() in _TRUTH:  # a 0 would become an attack called "0"
        raise BadRecord(f"the label must be a name or `harmless`, not {str(label)[:20]!r}")
    label, attack = " ".join(label.split()), str(attack).strip().casefold()
    if label and not is_label(label):
        raise BadRecord(f"a label may have up to {MAX_LABEL} characters, all printable")
    if attack and attack not in _TRUTH:
        raise BadRecord("the field `attack` must be true or false, yes or no, 1 or 0, or empty")
    return label, _TRUTH.get(attack)


def _plain_name(name: str) -> str:
    return re.sub(r"[\s_-]+", "_", name.strip().casefold())
