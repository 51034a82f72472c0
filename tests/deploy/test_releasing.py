"""The workflows, and what a release packs."""

import subprocess
import tarfile

import pytest
import yaml

from latentwatch import __version__
from scripts.attachments import render
from scripts.generate import ROOT
from tests.support.rendered import images_of, values_at

pytestmark = pytest.mark.kubernetes
IMAGE, RUNBOOKS = "registry.example/team/latentwatch", "https://code.example/v1/runbooks.md"


def package(tag, folder):
    command = [ROOT / "scripts/package_release.sh", tag, IMAGE, RUNBOOKS, folder]
    return subprocess.run(command, capture_output=True, text=True)


def test_actionlint_accepts_the_workflows():
    workflows = sorted(ROOT.glob(".github/workflows/*.yaml"))
    done = subprocess.run(["actionlint", *workflows], cwd=ROOT, capture_output=True, text=True)
    assert len(workflows) == 3 and (done.returncode, done.stdout) == (0, "")


def test_nothing_is_published_before_the_tests_pass_and_no_chart_before_its_images():
    jobs = yaml.safe_load((ROOT / ".github/workflows/release.yaml").read_text())["jobs"]
    assert {name for name, job in jobs.items() if "write" in job.get("permissions", {}).values()} == {"image", "chart"}
    assert {"tests", "cluster", "package"} <= set(jobs["image"]["needs"]) and "image" in jobs["chart"]["needs"]
    assert {build["extras"] for build in jobs["image"]["strategy"]["matrix"]["include"]} == {"", "torch"}


def test_the_packed_chart_and_files_name_the_published_image(tmp_path):
    assert package(f"v{__version__}", tmp_path).returncode == 0
    documents = render(
        "--set", "topology=shared,prometheusRule.enabled=true", chart=tmp_path / f"latentwatch-{__version__}.tgz"
    )
    assert {url.partition("#")[0] for url in values_at(documents, "runbook_url")} == {RUNBOOKS}
    with tarfile.open(tmp_path / "latentwatch-deploy.tar.gz") as archive:
        assert archive.getmember("deploy/alerts.yaml").isfile()
        files = [yaml.safe_load(archive.extractfile(found)) for found in archive if found.name.endswith(".yaml")]
    for content in (documents, files):
        assert {image for image in images_of(content) if "latentwatch" in image} == {f"{IMAGE}:{__version__}"}


def test_a_tag_that_is_not_the_version_is_refused(tmp_path):
    done = package("v0.0.1", tmp_path)
    assert done.returncode == 2 and "__init__.py" in done.stderr and not list(tmp_path.iterdir())
