"""The contract with vLLM, against the official wheels that scripts/setup.sh downloads."""

import ast
import zipfile
from pathlib import Path

import pytest

from latentwatch.tap.engine.model import KNOWN_BLOCKS
from latentwatch.tap.engine.surface import missing_names

WHEELS = Path(__file__).parents[2] / ".tools/vllm-wheels"
OLDEST, NEWEST = "0.32.0", "0.35.0"


def wheel(release):
    (path,) = WHEELS.glob(f"vllm-{release}-*.whl")
    return zipfile.ZipFile(path)


@pytest.mark.parametrize(("release", "runner"), [(OLDEST, 1), (OLDEST, 2), (NEWEST, 2)])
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


@pytest.mark.parametrize("release", [OLDEST, NEWEST])
def test_the_known_blocks_return_a_tensor_or_hidden_and_residual(release):
    returns = set()
    with wheel(release) as files:
        for name in (name for name in files.namelist() if "/models/" in name and name.endswith(".py")):
            source = files.read(name).decode()
            if any(f"class {block}(" in source for block in KNOWN_BLOCKS):
                blocks = [node for node in ast.parse(source).body if getattr(node, "name", "") in KNOWN_BLOCKS]
                forwards = [node for block in blocks for node in block.body if getattr(node, "name", "") == "forward"]
                returns |= {ast.unparse(forward.body[-1]) for forward in forwards}
    assert "return (hidden_states, residual)" in returns
    assert returns <= {"return (hidden_states, residual)", "return hidden_states"}
