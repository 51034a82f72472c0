"""Reads and writes the messages that the webhook has yet to take."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

from pydantic import TypeAdapter

from latentwatch.state.disk import Disk, write_bytes
from latentwatch.state.documents import read_json, to_json

NAME = "outbox.json"
Message = dict[str, Any]


@dataclass(frozen=True)
class _Outbox:
    version: Literal[1] = 1
    messages: tuple[Message, ...] = ()


_OUTBOX = TypeAdapter(_Outbox)


def load_outbox(disk: Disk) -> tuple[Message, ...]:
    return (disk.load(disk.path / NAME, partial(read_json, _OUTBOX)) or _Outbox()).messages


def keep_outbox(disk: Disk, messages: tuple[Message, ...]) -> bool:
    path = disk.path / NAME
    return disk.attempt(path, lambda: write_bytes(path, to_json(_OUTBOX, _Outbox(messages=messages))))
