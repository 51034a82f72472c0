"""The command for a card, which no test machine has: it must at least run, on what a bare GPU machine has installed."""

import subprocess
import sys
from pathlib import Path

from benchmarks.gpu.whole_tap import DEFAULTS
from latentwatch.tap.settings import TapSettings

ABSENT = ("pydantic", "grpc", "google", "transformers", "vllm", "structlog", "typer", "safetensors", "numba", "scipy")
RUN = f"""
import runpy, sys
sys.modules.update(dict.fromkeys({ABSENT}))
sys.argv = ["gpu", "--dry-run"]
runpy.run_module("benchmarks.gpu", run_name="__main__")
"""


def test_the_dry_run_passes_with_torch_numpy_and_triton_alone():
    run = subprocess.run([sys.executable, "-c", RUN], cwd=Path(__file__).parents[1], capture_output=True, text=True)
    assert run.returncode == 0, run.stderr[-4000:]
    assert "the checks pass" in run.stdout and "The tap adds" in run.stdout and "covariance of" in run.stdout


def test_it_measures_the_taps_real_defaults():
    assert DEFAULTS.items() <= TapSettings().model_dump().items()
