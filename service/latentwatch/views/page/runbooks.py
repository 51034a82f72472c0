"""Shows the runbooks, so that an alert's link opens wherever its incident's does."""

from __future__ import annotations

import re
from functools import cache
from importlib.resources import files
from itertools import pairwise

from markdown_it import MarkdownIt
from markupsafe import Markup

from latentwatch.views.page.render import text_page


@cache
def runbooks_page() -> bytes:
    """Gives each alert's heading the anchor that the rules link to. Links to the other manuals become plain text."""
    text = files(__package__).joinpath("runbooks.md").read_text("utf-8")
    text = re.sub(r"\[([^]]+)]\(([^)#]+)[^)]*\)", r"\1 (`docs/\2`)", text)
    markdown = MarkdownIt("commonmark", {"html": False}).enable("table")
    tokens = markdown.parse(text)
    for opening, heading in pairwise(tokens):
        if (opening.type, opening.tag) == ("heading_open", "h2"):
            opening.attrSet("id", heading.content.lower().replace(" ", "-"))
    return text_page("Runbooks", Markup(markdown.renderer.render(tokens, markdown.options, {})))
