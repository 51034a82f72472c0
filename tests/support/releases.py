"""The vLLM releases that scripts/setup.sh lays out, and the variables that make a process run one of them."""

import os
from pathlib import Path

ROOT = Path(__file__).parents[2]
NEWEST = "0.36.0"  # the official wheel's Python, on the installed release's CPU operators
INSTALLED = "0.32.0"
OLDER = ("0.24.0", "0.25.1", "0.26.0", "0.27.1", "0.28.0", "0.29.0", "0.30.0", "0.31.0")  # `scripts/setup.sh vllm`
ASYNC = {"CPU_VLLM_ASYNC": "1"}


def environment_for(release, variables=None):
    """Gives the variables with the release before their PYTHONPATH. The newest's one runner needs Triton."""
    variables = {"LATENTWATCH_TIME_BUDGET": "1"} | (variables or {})  # a tiny model's steps are mostly the tap's
    folders = [Path(__file__).with_name("cpu_vllm")]
    if release != INSTALLED:
        folders.append(ROOT / ".tools/vllm" / release)
        assert folders[-1].is_dir(), f"vLLM {release} is not set up: run `scripts/setup.sh vllm`"
    if release < "0.27":
        folders.append(ROOT / ".tools/torch/2.11.0")
    inherited = (source["PYTHONPATH"] for source in (variables, os.environ) if source.get("PYTHONPATH"))
    variables["PYTHONPATH"] = os.pathsep.join(map(str, (*folders, *inherited)))
    return variables | ({"TRITON_INTERPRET": "1"} if release == NEWEST else {})
