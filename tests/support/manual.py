"""Reads the manual's pages: their prose, their blocks of code, and the commands in those."""

import re
import shlex
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[2]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))]
FENCE = re.compile(r"^```(\w*)\n(.*?)^```", re.MULTILINE | re.DOTALL)


class Command(NamedTuple):
    variables: dict[str, str]
    words: list[str]
    output: str  # the file that `>` names


def prose(page):
    return FENCE.sub("", page.read_text())


def blocks(page, language):
    return [text for found, text in FENCE.findall(page.read_text()) if found == language]


def commands(page):
    """Gives each command of the `sh` blocks, and of the `console` blocks' prompts. A pipeline is several."""
    for language, text in FENCE.findall(page.read_text()):
        for line in text.replace("\\\n", "").splitlines():
            if language == "sh" or (language == "console" and line.startswith("$ ")):
                yield from _split(line.removeprefix("$ "))


def _split(line):
    lexer = shlex.shlex(line, posix=True, punctuation_chars="&|>")
    lexer.whitespace_split = True
    variables, words, output = {}, [], ""
    while (word := lexer.get_token()) or words:
        if word in (None, "&", "&&", "|"):
            yield Command(variables, words, output)
            variables, words, output = {}, [], ""
        elif word == ">":
            output = lexer.get_token()
        elif not words and re.match(r"[A-Z_]+=", word):
            variables.update([word.split("=", 1)])
        else:
            words.append(word)
