"""What the readers of all kinds of file share."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

Records = Iterator[tuple[str, Any]]  # where in the file, and what


class Line(str):
    """A line of a text file, which is a prompt whatever it looks like."""


class BadRecord(Exception):
    """The cause alone: the reader adds the file and the line."""


class NoPrompt(BadRecord):
    """A record without a request, as logs have many."""


class Incomplete(NoPrompt):
    """A request that cannot be read as the model was given it."""
