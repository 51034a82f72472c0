"""Mutated messages and files are read whole or refused with an InputError, in bounded memory and time.

A longer run: pytest tests/wire/test_fuzz.py --hypothesis-profile long
"""

import json
import tracemalloc
import zlib
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cache
from struct import pack

import pytest
import safetensors.numpy
from google.protobuf.message import DecodeError
from hypothesis import given
from hypothesis import strategies as st

from latentwatch.baseline import arrays, file
from latentwatch.errors import InputError
from latentwatch.monitor import Monitor
from latentwatch.observation import LateAnswer
from latentwatch.v1 import monitor_pb2 as pb
from latentwatch.wire import codec
from latentwatch.wire.recording import HEADER, frame, read_recording
from tests.support.answers import FAULTS
from tests.support.synthetic import baseline, canary_round, feed, traffic

MEMORY_CAP = 64 * 2**20
pytestmark = [pytest.mark.timeout(1200), pytest.mark.filterwarnings("ignore::RuntimeWarning")]
requests = cache(lambda: traffic(4, answer=FAULTS["loop"]) + canary_round())
edits = st.lists(
    st.tuples(
        st.integers(0, 160) | st.integers(-100, -1) | st.integers(0, 10**6), st.integers(0, 4), st.binary(max_size=5)
    ),
    min_size=1,
    max_size=4,
)


def mutated(data, changes):
    data = bytearray(data)
    for place, removed, inserted in changes:
        place %= len(data)
        data[place : place + (removed or len(inserted))] = inserted
    return bytes(data)


@contextmanager
def contained(*refusals):
    """For one example, since Hypothesis's own memory grows over a long run."""
    baseline()
    tracemalloc.start()
    try:
        with suppress(InputError, *refusals):
            yield
        assert tracemalloc.get_traced_memory()[1] < MEMORY_CAP
    finally:
        tracemalloc.stop()


def digest(observations, baselines=None):
    """Whatever gets past a reader must leave a monitor with a reading that is valid JSON."""
    monitor = Monitor(baselines=baselines or [baseline()])
    feed(monitor, observations)
    json.dumps([stream.scores for stream in monitor.read(0).streams], allow_nan=False)


@given(edits)
def test_the_wire_decoder(changes):
    with contained(DecodeError):
        message = pb.Observation.FromString(mutated(codec.encode(requests()[0]).SerializeToString(), changes))
        digest([codec.decode(message), *requests()])


@given(edits)
def test_the_decoder_of_late_answers(changes):
    followed = [replace(seen, answer=None, answer_key=7) for seen in requests()[:1]]
    data = codec.encode_late(LateAnswer(followed[0].stream, 7, FAULTS["sampling settings"])).SerializeToString()
    with contained(DecodeError):
        digest([*followed, codec.decode_late(pb.LateAnswer.FromString(mutated(data, changes)))])


@given(edits, st.booleans())
def test_the_recording_reader(tmp_path, changes, with_checksum):
    payload = mutated(frame(requests()[0])[8:], changes)
    signed = HEADER + pack("<II", len(payload), zlib.crc32(payload)) + payload
    (tmp_path / "fuzzed").write_bytes(signed if with_checksum else mutated(HEADER + frame(requests()[0]), changes))
    with contained():
        digest(list(read_recording(tmp_path / "fuzzed")))


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("fuzz") / "baseline"
    file.save_baseline(baseline(), path)
    return path.read_bytes()


@given(changes=edits)
def test_the_baseline_reader_on_damaged_bytes(saved, changes):
    with contained():
        assert file.parse_baseline(mutated(saved, changes), "fuzzed").info == baseline().info


def leaves(value):
    for key, child in value.items() if isinstance(value, dict) else enumerate(value):
        yield value, key
        if isinstance(child, dict | list):
            yield from leaves(child)


@given(
    place=st.integers(0, 10**4),
    value=st.sampled_from([None, "", [], {}, 0, -1, 1e-300, 1e300, 2**70]) | st.floats(),
    tensor=st.integers(0, 40),
    rows=st.integers(0, 3),
)
def test_the_baseline_reader_on_wrong_content_with_a_right_checksum(saved, place, value, tensor, rows):
    metadata, tensors = file._FORM.parse_metadata(saved, "saved"), safetensors.numpy.load(saved)
    document = json.loads(metadata["baseline"])
    if tensor < len(tensors):
        name = sorted(tensors)[tensor]
        tensors[name] = tensors[name][:rows] if rows < 2 else tensors[name] * (0 if rows == 2 else 1e30)
    else:
        places = list(leaves(document))
        owner, key = places[place % len(places)]
        owner[key] = value
    text = json.dumps(document)
    data = safetensors.numpy.save(
        tensors, metadata | {"baseline": text, "sha256": arrays._checksum(text.encode(), tensors)}
    )
    with contained():
        digest(requests(), [file.parse_baseline(data, "fuzzed")])
