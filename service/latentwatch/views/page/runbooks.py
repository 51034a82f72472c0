"""Shows the runbooks, so that an alert's link opens wherever its incident's does."""

from __future__ import annotations

import re
from functools import cache
from importlib.resources import files

from markdown_it import MarkdownIt
from markupsafe import Markup

from latentwatch.views.page.render import text_page


@cache
def runbooks_page() -> bytes:
    """Gives each alert's heading the anchor that the rules link to. Links to the other manuals become plain text."""
    text = files(__package__).joinpath("runbooks.md").read_text("utf-8")
    text = re.sub(r"\[([^]]+)]\(([^)#]+)[^)]*\)", r"\1 (`docs/\2`)", text)
    html = MarkdownIt("commonmark", {"html": False}).enable("table").render(text)
    html = re.sub(r"<h2>([\w ]+)</h2>", lambda one: f'<h2 id="{one[1].lower().replace(" ", "-")}">{one[1]}</h2>', html)
    return text_page("Runbooks", Markup(html))
