"""Writes the files that are made from the code, the chart or benchmarks' results. A test fails when one is stale."""

from __future__ import annotations

from pathlib import Path

from benchmarks import figures
from scripts import attachments
from scripts.dashboard import dashboard_json
from scripts.reference_pages import metrics_page, runbooks_page, settings_page

ROOT = Path(__file__).parents[1]
FILES = {
    "docs/settings.md": settings_page,
    "docs/metrics.md": metrics_page,
    **figures.FILES,
    "docs/runbooks.md": runbooks_page,
    "service/latentwatch/views/page/runbooks.md": runbooks_page,  # the monitor serves it
    "helm/latentwatch/files/dashboard.json": dashboard_json,
    **attachments.FILES,
}

if __name__ == "__main__":
    for file, content in FILES.items():
        (ROOT / file).write_text(content())
