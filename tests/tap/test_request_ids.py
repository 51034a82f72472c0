from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from latentwatch.tap.engine.request_ids import REMEMBERED, Traffic
from latentwatch.tap.engine.runners import Adapter
from latentwatch.tap.health import Health

S = "-9b1c04fe"  # vLLM's random suffix


def new(request_id, modality=None, **sampling):
    sampling = SimpleNamespace(**{"max_tokens": 16, "detokenize": True, "logprob_token_ids": None} | sampling)
    features = [SimpleNamespace(modality=modality)] if modality else []
    return SimpleNamespace(req_id=request_id, sampling_params=sampling, mm_features=features)


@pytest.mark.parametrize(
    ("internal", "public"),
    [
        (f"chatcmpl-X{S}", "chatcmpl-X"),
        (f"0_chatcmpl-X{S}", "chatcmpl-X"),
        (f"12_chatcmpl-X{S}", "chatcmpl-X"),
        (f"chatcmpl-job-7{S}", "chatcmpl-job-7"),
        (f"chatcmpl-deadbeef{S}", "chatcmpl-deadbeef"),
        (f"cmpl-job-7-0{S}", "cmpl-job-7"),
        (f"0_cmpl-X-3{S}", "cmpl-X"),
        (f"resp_8f3a_0{S}", "resp_8f3a"),
        (f"1234_abc_0{S}", "1234_abc_0"),
        (f"17{S}", "17"),
    ],
)
def test_the_reported_id_is_the_one_that_the_client_has(internal, public):
    assert Traffic().public_id(internal) == public


def test_without_random_suffixes_none_is_taken_off_and_every_choice_counts():
    traffic = Traffic(has_suffixes=False)
    assert traffic.public_id("chatcmpl-deadbeef") == "chatcmpl-deadbeef"
    assert traffic.counts(new(f"0_x{S}")) and traffic.counts(new(f"1_x{S}"))


@pytest.mark.parametrize("order", [(0, 1, 2), (2, 0, 1)])
def test_the_first_choice_to_come_stands_for_all(order):
    traffic = Traffic()
    assert [traffic.counts(new(f"{choice}_chatcmpl-X{S}")) for choice in order] == [True, False, False]


PIECES = ["0_", "1_", "1234_", "abc", "chatcmpl-", "transcribe-", "rt-", "decision-", "generative-scoring-", "-beam-0"]


@given(
    st.lists(st.lists(st.sampled_from([*PIECES, S, "\n"])).map("".join)),
    st.sampled_from(["chatcmpl-{}", "cmpl-{}-0", "{}_0"]),
    st.sampled_from([None, "audio"]),
    st.sampled_from([1, 16]),
)
def test_no_id_that_a_client_chooses_hides_its_request(chosen, route, modality, max_tokens):
    traffic = Traffic()
    for suffix, name in enumerate(chosen):
        assert traffic.counts(new(f"{route.format(name)}-{suffix:08x}", modality, max_tokens=max_tokens))


@pytest.mark.parametrize(
    "chore",
    [
        new(f"chatcmpl-X-ab12-beam-0{S}", max_tokens=1, detokenize=False),
        new(f"transcribe-X{S}", "audio"),
        new(f"translate-X-2{S}", "audio"),
    ],
    ids=lambda chore: chore.req_id,
)
def test_what_is_no_answer_is_no_traffic(chore):
    assert not Traffic().counts(chore)


def test_a_classifiers_call_is_traffic_and_a_beam_search_is_counted_as_passed_over():
    tap = SimpleNamespace(
        health=Health(), followed={}, scanner=SimpleNamespace(waiting={}), arrive=lambda arrivals, describe: None
    )
    calls = [new(f"chatcmpl-A{S}", max_tokens=1, **one) for one in ({"logprob_token_ids": [5]}, {"detokenize": False})]
    assert Traffic().counts(calls[0])
    for call in calls:
        call.prompt_token_ids, call.prefill_token_ids = [1, 2], None
    Adapter._announce(SimpleNamespace(_tap=tap, _traffic=Traffic(), _server=None), calls)
    assert tap.health.dropped == {"no_answer": 1}


def test_an_answer_counts_whatever_else_it_asks_for():
    assert Traffic().counts(new(f"chatcmpl-X{S}", detokenize=False, logprob_token_ids=[5]))


def test_only_so_many_requests_are_remembered():
    traffic = Traffic()
    for number in range(REMEMBERED + 1):
        traffic.counts(new(f"0_{number}{S}"))
    assert not traffic.counts(new(f"1_1{S}")) and traffic.counts(new(f"1_0{S}"))
