import re

import pytest

from scripts import attachments
from scripts.generate import FILES, ROOT

MANUAL = [*ROOT.glob("*.md"), *sorted(ROOT.glob("docs/*.md")), *sorted(ROOT.glob("benchmarks/*/*.md"))]


def anchors(page):
    """As GitHub makes them of the headings."""
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.kubernetes] * (name in attachments.FILES)) for name in FILES]
)
def test_generated_files_are_current(name):
    assert (ROOT / name).read_text() == FILES[name](), "run `make generated`"


@pytest.mark.parametrize("page", MANUAL, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_to_a_file_and_a_heading(page):
    def is_dead(name, anchor):
        target = page.parent / name if name else page
        return not target.exists() or (anchor and anchor not in anchors(target))

    links = re.findall(r"\]\(([^)#:]*)(?:#([^)]*))?\)", page.read_text())
    assert [link for link in links if is_dead(*link)] == []


def test_every_alert_has_its_runbook_and_the_code_names_only_pages_that_exist():
    rules = (ROOT / "deploy/alerts.yaml").read_text()
    alerts = {name.lower() for name in re.findall(r"alert: (\w+)", rules)}
    assert alerts == set(re.findall(r"#(latentwatch\w+)", rules)) == anchors(ROOT / "docs/runbooks.md") - {"runbooks"}
    sources = (
        path for pattern in ("service/**/*.py", "helm/**/*.*", "proto/**/*.proto") for path in ROOT.glob(pattern)
    )
    named = {name for path in sources for name in re.findall(r"docs/[\w-]+\.md", path.read_text())}
    assert [name for name in named if not (ROOT / name).exists()] == []
