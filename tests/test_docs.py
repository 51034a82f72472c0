import re

import pytest

from scripts import attachments
from scripts.generate import FILES, ROOT

MANUAL = [*ROOT.glob("*.md"), *sorted(ROOT.glob("docs/*.md"))]


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.kubernetes] * (name in attachments.FILES)) for name in FILES]
)
def test_generated_files_are_current(name):
    assert (ROOT / name).read_text() == FILES[name](), "run `make generated`"


@pytest.mark.parametrize("page", MANUAL, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\(([^)#:]+)[)#]", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
