"""Real Prometheus and Alertmanager, with rules that resolve at once, so that a test sees every gap."""

import os
import re
from contextlib import contextmanager
from unittest.mock import patch

import pytest

from tests.support import programs
from tests.support.programs import ROOT, RULES

PROMETHEUS_3 = ROOT / ".tools/prometheus3/bin"
PROMTOOLS = [
    pytest.param("promtool", marks=pytest.mark.prometheus, id="2"),
    pytest.param(PROMETHEUS_3 / "promtool", marks=pytest.mark.prometheus3, id="3"),
]


def filled(expression, **chosen):
    """Fills in a dashboard's variables as Grafana would, by default with "All"."""
    values = {"namespace": ".*", "model": ".*", "pod": ".*", "__rate_interval": "1m", "__range": "1h"} | chosen
    return re.sub(r"\$([a-z_]+)", lambda found: values[found[1]], expression)


@contextmanager
def paging(folder, targets, version=2):
    """Yields the query function, and one that gives the webhook's news of an alert by its status and incident."""
    hasty = folder / "hasty.yaml"
    hasty.write_text(re.sub(r" *keep_firing_for: .*\n", "", RULES.read_text()))
    path = f"{PROMETHEUS_3}:" * (version == 3) + os.environ["PATH"]
    with (
        programs.alertmanager(folder) as (address, delivered),
        patch.object(programs, "RULES", hasty),
        patch.dict(os.environ, PATH=path),
        programs.prometheus(folder, targets, address) as query,
    ):

        def pages(name="LatentwatchTrafficDrift"):
            sent = (alert for alert in delivered() if alert["labels"]["alertname"] == name)
            return {(alert["status"], alert["labels"].get("incident")): alert for alert in sent}

        yield query, pages
    assert "Evaluating rule failed" not in (folder / "prometheus.log").read_text()
