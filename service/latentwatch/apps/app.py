"""What an app is, and what is needed of a request to find its app."""

from __future__ import annotations

import hashlib
import re
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from latentwatch.apps.runs import Runs, header, marks_of, pack, phrases

MAX_APPS = 64
WHOLE_STREAM = ""  # in place of an app's id, where a baseline knows no apps or an incident concerns them all
OTHER_APPS = "(other)"  # small and unknown apps, which are judged together
_RESERVED = re.compile(rf"app-[0-9a-f]{{6}}|{re.escape(OTHER_APPS)}")


class Prompted(Protocol):
    @property
    def marks(self) -> tuple[int, ...]: ...
    @property
    def app(self) -> str: ...
    @property
    def conversation(self) -> int: ...
    @property
    def template(self) -> tuple[int, ...]: ...
    @property
    def numbers(self) -> tuple[int, ...]: ...


class Prompt(NamedTuple):
    """What is kept of a request to find its app."""

    marks: tuple[int, ...]
    app: str
    conversation: int
    template: tuple[int, ...] = ()
    numbers: tuple[int, ...] = ()

    @classmethod
    def of(cls, request: Prompted) -> Prompt:
        return cls(request.marks, request.app, request.conversation, request.template, request.numbers)


@dataclass(frozen=True, slots=True)
class App:
    """One version of an app. Several may share an id."""

    id: str
    runs: Runs = ()  # the unbroken stretches of marks that all its requests hold; without any, only a name can match
    named: bool = False
    sentences: int = 0  # in its system prompt, where a variable hides some of them from the runs; otherwise 0
    numbers: tuple[int, ...] = ()  # the checks of the numbers that all its requests hold
    commonest_opening: float = 0.0  # in an app with no fixed text, the share of its requests that begin most alike


class Match(NamedTuple):
    app: str  # "" is unknown
    edited: bool = False


def template_of(request: Prompted) -> set[int]:
    """Returns the marks that are the chat template's, as the tap tells or as the request's own turns show."""
    return {*request.template, *header(request.marks)}


def id_of(runs: Runs) -> str:
    """Returns an id made from the fixed text alone, so that it does not depend on which requests were seen."""
    text = sorted(phrases(marks_of(runs)) | marks_of(runs[:1]))
    return "app-" + hashlib.sha256(pack(text)).hexdigest()[:6]


def own_name(name: str) -> str:
    """Keeps a caller's name apart from the ids of the apps that were found."""
    return f"{name} (named)" if _RESERVED.fullmatch(name) else name
