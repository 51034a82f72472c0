from dataclasses import fields, replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from latentwatch.errors import InputError
from latentwatch.observation import InvalidObservation, LateAnswer, choose_layers
from latentwatch.v1 import monitor_pb2 as pb
from latentwatch.wire import MAX_MESSAGE_BYTES, codec
from latentwatch.wire.canary_ids import LIFETIME, CanaryIds
from latentwatch.wire.client import batches
from tests.support.answers import FAULTS
from tests.support.synthetic import traffic


@given(st.text(max_size=30), st.integers(0, 2**64 - 1), st.booleans())
def test_an_observation_crosses_the_wire_unchanged(text, conversation, grammar):
    (sent,) = traffic(1, request_id=text, conversation=conversation, grammar=grammar, temperature=0.5, canary=text)
    sent = replace(sent, app=text, caller=text, marks=(conversation % 2**32, 0, 2**32 - 1), cached_tokens=16)
    sent = replace(sent, template=(7, 2**32 - 1), numbers=(conversation % 2**24,))
    sent = replace(sent, answer=FAULTS["loop"] if grammar else None, answer_key=conversation)
    received = codec.decode(pb.Observation.FromString(codec.encode(sent).SerializeToString()))
    for field in fields(sent):
        assert np.array_equal(getattr(received, field.name), getattr(sent, field.name))


@pytest.mark.parametrize("answer", FAULTS.values())
def test_a_late_answer_crosses_the_wire_unchanged_and_is_small(answer):
    sent = LateAnswer(traffic(1)[0].stream, 2**64 - 1, answer)
    data = codec.encode_late(sent).SerializeToString()
    assert codec.decode_late(pb.LateAnswer.FromString(data)) == sent and len(data) < 200


@pytest.mark.parametrize(
    "excess",
    [
        {"app": "x" * 257},
        {"caller": "x" * 257},
        {"marks": (8,) * 1025},
        {"template": (8,) * 257},
        {"numbers": (8,) * 49},
    ],
)
def test_too_long_a_name_and_too_many_marks_are_invalid(excess):
    with pytest.raises(InvalidObservation, match=r"256 characters|1024 marks|256 marks of its template"):
        replace(traffic(1)[0], **excess).validate()


def test_bfloat16_states_travel_in_half_the_bytes_without_loss():
    (seen,) = traffic(1)
    rounded = replace(seen, states=(seen.states.view(np.uint32) & 0xFFFF0000).view(np.float32))
    assert len(codec.encode(rounded).states.data) * 2 == len(codec.encode(seen).states.data)
    assert np.array_equal(codec.decode(codec.encode(rounded)).states, rounded.states)


def test_states_stay_out_of_an_observations_repr():
    assert "[" not in repr(traffic(1)[0])


def test_batches_fit_a_message_and_keep_the_order():
    sent = traffic(10, states=np.zeros((8, 4, 16_384), np.float32))
    assert [seen for batch in batches(sent) for seen in batch] == sent
    assert max(sum(seen.states.nbytes for seen in batch) for batch in batches(sent)) < MAX_MESSAGE_BYTES / 2


def test_an_enormous_layout_is_refused_before_anything_is_allocated():
    message = codec.encode(traffic(1)[0])
    message.layout.hidden_size = 2**31
    with pytest.raises(InvalidObservation, match="outside the limits"):
        codec.decode(message)


def test_the_default_layers_and_the_final_one():
    assert (choose_layers(30), choose_layers(1), choose_layers(32, [3])) == ((8, 15, 22, 30), (1,), (3, 32))
    with pytest.raises(InputError, match="layers 1 to 30"):
        choose_layers(30, [31])


def test_a_canary_id_works_once_unaltered_and_in_time():
    ids = CanaryIds()
    issued = [ids.issue("fact", 1000) for _ in range(3)]
    assert ids.redeem(f"chatcmpl-{issued[0]}-1a2b3c4d", 1001) == "fact"
    assert ids.redeem(issued[0], 1002) == ""
    assert ids.redeem(issued[1].replace("fact", "poem"), 1001) == ""
    assert CanaryIds().redeem(issued[1], 1001) == ""
    assert ids.redeem(issued[2], 1001 + LIFETIME) == ""
