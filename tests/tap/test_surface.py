"""The contract with vLLM, against the official wheels that scripts/setup.sh downloads."""

import zipfile
from pathlib import Path

import pytest

from latentwatch.tap.engine.surface import missing_names
from tests.support.releases import INSTALLED, NEWEST

WHEELS = Path(__file__).parents[2] / ".tools/vllm-wheels"


def wheel(release):
    (path,) = WHEELS.glob(f"vllm-{release}-*.whl")
    return zipfile.ZipFile(path)


@pytest.mark.parametrize(("release", "runner"), [(INSTALLED, 1), (INSTALLED, 2), (NEWEST, 2)])
def test_every_name_and_signature_that_the_tap_relies_on_is_there(release, runner):
    with wheel(release) as files:
        assert missing_names(runner, lambda file: files.read(f"vllm/{file}")) == []


@pytest.mark.parametrize(
    ("old", "new", "missing"),
    [
        (b"cu_num_logits_np", b"logit_offsets", "InputBatch.cu_num_logits_np"),
        (
            b"def sample(\n        self,\n",
            b"def sample(\n        self,\n        mode,\n",
            "GPUModelRunner.sample(hidden_states,input_batch)",
        ),
    ],
)
def test_a_renamed_field_and_a_changed_signature_are_found(old, new, missing):
    with wheel(NEWEST) as files:
        assert missing_names(2, lambda file: files.read(f"vllm/{file}").replace(old, new)) == [missing]
