"""The generated files are current, and whatever the manual names exists. test_manual_commands.py runs its commands."""

import re
from collections import Counter

import pytest
import yaml

from latentwatch.cli.app import COMMANDS, GROUPS, load
from latentwatch.cli.options import flag, options_of
from latentwatch.server import availability_metrics
from latentwatch.server.metrics import METRICS, PREFIX
from latentwatch.tap.settings import TapSettings
from scripts import attachments
from scripts.generate import FILES
from tests.support.manual import PAGES, ROOT, prose
from tests.support.sidecar import serving

OTHERS_FLAGS = {  # of vLLM, Helm and the benchmarks
    *("--kv-cache-dtype", "--kv-cache-memory", "--hf-overrides", "--max-model-len", "--enforce-eager", "--block-size"),
    *(
        "--served-model-name",
        "--tool-call-parser",
        "--no-enable-prefix-caching",
        "--skip-tokenizer-init",
        "--force-conflicts",
    ),
    *("--label", "--design", "--days"),
}
CURRENT = [page for page in PAGES if page.name != "CHANGELOG.md"]  # which also names what has gone


def anchors(page):
    """As GitHub makes them of the headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def quoted(page, pattern):
    """Gives what fits the pattern at the start of a span of code."""
    return {found[0] for span in re.findall(r"`([^`]+)`", prose(page)) if (found := re.match(pattern, span))}


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.kubernetes] * (name in attachments.FILES)) for name in FILES]
)
def test_generated_files_are_current(name):
    assert (ROOT / name).read_text() == FILES[name](), "run `make generated`"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_a_file_and_one_heading(page):
    def is_dead(name, anchor):
        target = page.parent / name if name else page
        return not target.exists() or (anchor and Counter(anchors(target))[anchor] != 1)

    links = re.findall(r"\]\(([^)#:]*)(?:#([^)]*))?\)", prose(page))
    assert [link for link in links if is_dead(*link)] == []


def test_the_readme_links_to_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [page.name for page in ROOT.glob("docs/*.md") if f"(docs/{page.name})" not in readme] == []


def test_every_alert_has_its_runbook():
    rules = (ROOT / "deploy/alerts.yaml").read_text()
    alerts = {name.lower() for name in re.findall(r"alert: (\w+)", rules)}
    assert alerts == set(re.findall(r"#(latentwatch\w+)", rules)) == set(anchors(ROOT / "docs/runbooks.md")[1:])


def test_the_code_names_only_pages_that_exist():
    patterns = ("service/**/*.py", "benchmarks/**/*.py", "scripts/**/*.py", "helm/**/*.*", "deploy/*.*", "proto/**/*.*")
    sources = (path for pattern in patterns for path in ROOT.glob(pattern))
    named = {name for path in sources for name in re.findall(r"docs/[\w-]+\.md", path.read_text())}
    assert [name for name in named if not (ROOT / name).exists()] == []


@pytest.mark.parametrize("page", CURRENT, ids=lambda page: page.name)
def test_the_commands_options_and_variables_in_the_prose_exist(page):
    options = {"config", *(option for name in COMMANDS for option in options_of(load(name)).model_fields)}
    flags = {flag(prefix + option) for option in options for prefix in ("", "no_")} | OTHERS_FLAGS
    variables = {f"LATENTWATCH_{name.upper()}" for name in (*options, *TapSettings.model_fields)}
    called = {text.removeprefix("latentwatch ") for text in quoted(page, r"latentwatch( [a-z][a-z-]+){1,2}")}
    assert called - {*COMMANDS, *GROUPS, "supervise"} == set()
    assert quoted(page, r"--[a-z][a-z-]*") - flags == set()
    assert quoted(page, r"LATENTWATCH_\w+") - variables == set()


@pytest.mark.parametrize("page", CURRENT, ids=lambda page: page.name)
def test_the_metrics_and_chart_values_in_the_prose_exist(page):
    def is_value(path):
        found = values
        for key in path.split("."):
            if found and key not in found:  # an empty map takes any key
                return False
            found = found and found[key]
        return True

    values = yaml.safe_load((ROOT / "helm/latentwatch/values.yaml").read_text())
    metrics = {PREFIX + name for name in METRICS | availability_metrics.METRICS}
    assert quoted(page, r"latentwatch_\w+") - metrics <= {"latentwatch_app"}  # a key of `vllm_xargs`
    paths = quoted(page, rf"({'|'.join(values)})(\.\w+)+(?==|:|$)")
    assert [path for path in paths if not path.endswith((".py", ".yaml", ".safetensors")) and not is_value(path)] == []


def test_the_paths_in_contributing_exist():
    paths, roots = quoted(ROOT / "CONTRIBUTING.md", r"\w+/[\w/.]*$"), (ROOT, ROOT / "service/latentwatch")
    assert [path for path in paths if not any((root / path).exists() for root in roots)] == []


def test_every_route_is_in_the_manual(short_dir):
    with serving(short_dir) as sidecar:
        assert set(sidecar.server.http.routes) == quoted(ROOT / "docs/operating.md", r"/[\w/.]*")
