"""The detector that docs/architecture.md shows is run as it stands there."""

import re
from pathlib import Path

from latentwatch.drift.registry import DETECTORS
from tests.support.sidecar import serving
from tests.support.synthetic import traffic

PAGE = Path(__file__).parents[2] / "docs/architecture.md"


def test_one_module_and_one_line_give_a_kind_its_incidents_metrics_and_memory(short_dir, monkeypatch):
    module = {}
    exec(re.search(r"```python\n(.*?)```", PAGE.read_text(), re.DOTALL)[1], module)
    monkeypatch.setattr("latentwatch.drift.registry.DETECTORS", registered := [*DETECTORS, module["LengthDetector"]])
    monkeypatch.setattr("latentwatch.monitor.pipeline.DETECTORS", registered)
    with serving(short_dir, watching=True, alert_after=0) as sidecar:
        sidecar.send(traffic(100))
        assert sidecar.total("drift_score", signal="length") < 1
        assert not sidecar.total("drift_level", kind="length")
        sidecar.send(traffic(400, seed=2, prompt_tokens=50_000))
        assert sidecar.total("drift_level", kind="length") == sidecar.total("incident_level", kind="length") == 2
    with serving(short_dir, watching=True) as restarted:
        assert restarted.total("incident_level", kind="length") == 2
