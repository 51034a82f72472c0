import os

import numpy as np
import pytest
import safetensors.numpy

from latentwatch.errors import InputError
from latentwatch.util.tensor_file import TensorFormat
from tests.release.scenarios import PINS

FORMAT = TensorFormat("thing", (1, 2), max_bytes=1000, max_header_bytes=200)


def content(**metadata):
    return safetensors.numpy.save({"values": np.ones(8, np.float32)}, FORMAT.stamp(metadata))


def test_it_writes_the_highest_version_and_reads_each():
    assert FORMAT.parse_metadata(content(a="b"), "x") == {"format": "latentwatch-thing", "version": "2", "a": "b"}
    assert FORMAT.parse_metadata(content(version="1"), "x")["version"] == "1"


def test_a_released_baselines_metadata_needs_only_its_header(tmp_path):
    baselines = TensorFormat("baseline", (1,), 2**28)
    whole = baselines.read_bytes(PINS / "baseline.safetensors")
    (tmp_path / "header").write_bytes(whole[: 8 + int.from_bytes(whole[:8], "little")])
    with safetensors.safe_open(PINS / "baseline.safetensors", "np") as file:
        assert baselines.read_metadata(tmp_path / "header") == baselines.parse_metadata(whole, "x") == file.metadata()


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "not a latentwatch thing"),
        (b"LWRECORD\x01\0\0\0", "it is a recording"),
        (content(format="latentwatch-other"), "not a latentwatch thing"),
        (content(version="3"), "thing format 3, and this release reads format 1 or 2"),
        (content().replace(b'"2"', b"[2]"), "header is corrupt"),
        (content(long="x" * 200), "header is corrupt"),
        (content() + bytes(1000), "larger than the limit of 1000 bytes"),
    ],
    ids=range(7),
)
def test_other_content_is_refused_with_its_cause_from_bytes_and_from_a_path(tmp_path, data, cause):
    (tmp_path / "file").write_bytes(data)
    with pytest.raises(InputError, match=cause):
        FORMAT.parse_metadata(data, "x")
    with pytest.raises(InputError, match=cause):
        FORMAT.read_metadata(tmp_path / "file")


def test_a_missing_file_a_pipe_and_cut_arrays_are_refused(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for name, cause in ("nothing", "No such file"), ("pipe", "not a file"):
        with pytest.raises(InputError, match=cause):
            FORMAT.read_bytes(tmp_path / name)
    with pytest.raises(InputError, match="The thing x is corrupt"), FORMAT.decoding("x"):
        safetensors.numpy.load(content()[:-1])
