import re

import pytest

from scripts.generate_docs import DOCS, PAGES

MANUAL = [DOCS.parent / "README.md", *sorted(DOCS.glob("*.md"))]


@pytest.mark.parametrize("name", PAGES)
def test_the_reference_pages_are_current(name):
    assert (DOCS / name).read_text() == PAGES[name](), "run `make generated`"


@pytest.mark.parametrize("page", MANUAL, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\(([^)#:]+)[)#]", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
