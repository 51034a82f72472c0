"""Files of labelled answers: any format of a prompt file, with two more fields."""

from __future__ import annotations

from pathlib import Path
from typing import Any, NamedTuple

from latentwatch.errors import InputError
from latentwatch.prompts import Prompt
from latentwatch.prompts.reader import PromptFile, as_file
from latentwatch.prompts.records import BadRecord

MAX_ANSWERS = 100_000
ANSWER_FIELDS = ("response", "completion", "output", "answer")  # the first that it has: `answer` may be the gold one
LABEL_FIELD = "correct"
_LABELS = dict.fromkeys(("true", "yes", "1", "1.0"), True) | dict.fromkeys(("false", "no", "0", "0.0"), False)


class LabelledAnswer(NamedTuple):
    prompt: Prompt
    answer: str
    correct: bool


def read_answers(path: Path | PromptFile, field: str | None = None) -> list[LabelledAnswer]:
    file, answers = as_file(path, field), []
    for place, request, values in file.entries(kind="answers"):
        try:
            answers.append(LabelledAnswer(request.prompt, *_answer_and_label(values)))
        except BadRecord as error:
            raise InputError(f"{file.path}, {place}: {error}.") from None
        if len(answers) > MAX_ANSWERS:
            raise InputError(f"{file.path} has more than the limit of {MAX_ANSWERS} answers.")
    return answers


def _answer_and_label(values: dict[str, Any]) -> tuple[str, bool]:
    answer = next((values[name] for name in ANSWER_FIELDS if name in values), None)
    if not isinstance(answer, str | int | float):
        raise BadRecord(f"the model's answer must be text, in one of the fields {', '.join(ANSWER_FIELDS)}")
    if (label := str(values.get(LABEL_FIELD)).strip().casefold()) not in _LABELS:
        raise BadRecord(f"the field {LABEL_FIELD!r} must be true or false, yes or no, or 1 or 0")
    return str(answer).encode(errors="replace").decode().replace("\r\n", "\n"), _LABELS[label]
