"""What the readers of all formats share: a record, and the names of its fields."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

from latentwatch.prompts.values import key

Records = Iterator[tuple[str, Any]]  # where in the file, and what
# The first group that a record has decides. Two names of one group are ambiguous.
FIELDS = (
    ("messages", "conversations", "conversation", "chat_messages", "input_messages"),
    ("prompt", "prompts"),
    ("instruction", "question", "query", "user_prompt"),
    ("text", "input", "content", "message"),
    ("turns", "inputs", "contents", "args"),
)
GROUPS = {key(name): rank for rank, group in enumerate(FIELDS) for name in group}
ANSWER_FIELDS = ("response", "completion", "output", "answer")  # the first that it has: `answer` may be the gold one
LABEL_FIELD = "correct"
OTHER_STEP = "a step that is no call to a model"


class Line(str):
    """A line of a text file, which is a prompt whatever it looks like."""


class BadRecord(Exception):
    """The cause alone: the reader adds the file and the line."""


class NoPrompt(BadRecord):
    """A record without a request, as logs have many."""

    def __init__(self, cause: str, record: Any) -> None:
        super().__init__(cause)
        self.record = record


def plain_name(name: str) -> str:
    return re.sub(r"[\s_-]+", "_", name.strip().casefold())
