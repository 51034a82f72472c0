"""The newest `vllm serve` with async scheduling, behind each of its front ends: what counts, and under which id."""

import tempfile
from contextlib import closing
from pathlib import Path

import pytest

from latentwatch.engines.vllm_server import VllmServer
from latentwatch.net.web import fetch_json
from latentwatch.wire.recording import read_recording
from tests.support.models import assert_matches_solo_run, network
from tests.support.programs import Sidecar, wait_for
from tests.support.releases import ASYNC, NEWEST, environment_for

pytestmark = pytest.mark.vllm
ENGINE = ["--enforce-eager", "--dtype", "float32", "--max-model-len", "256", "--max-num-seqs", "8"]
HELLO = [{"role": "user", "content": "Hello"}]


class Served:
    def __init__(self, vllm, recording, front_end):
        self.vllm, self.recording, self.front_end = vllm, recording, front_end

    def post(self, route, request_id=None, **body):
        """Gives the answer and what was observed of it. A request after it shows that nothing more is to come."""
        before = len(self._observations())
        answer = self._send(route, request_id, body)
        last = self._send("/v1/completions", None, {"prompt": "end", "max_tokens": 1})["id"]
        wait_for(lambda: last in [seen.request_id for seen in self._observations()])
        return answer, [seen for seen in self._observations()[before:] if seen.request_id != last]

    def _send(self, route, request_id, body):
        headers = {"X-Request-Id": request_id} if request_id else {}
        return fetch_json(self.vllm.url + route, {"model": self.vllm.model} | body, headers, timeout=120.0)

    def _observations(self):
        return list(read_recording(self.recording))


@pytest.fixture(scope="module", params=["python", pytest.param("rust", marks=pytest.mark.vllm_extended)])
def served(request, tiny_chat_model):
    with tempfile.TemporaryDirectory(prefix="lw") as name:
        folder = Path(name)
        with Sidecar(folder, "--record", folder / "seen.lwr") as sidecar:
            variables = {"LATENTWATCH_TARGET": sidecar.target, "CPU_VLLM_WORKERS": "fork"} | ASYNC
            variables |= {"LATENTWATCH_SAMPLE_RATE": "100"}  # at which the tap sends more often
            variables |= {"VLLM_USE_RUST_FRONTEND": str(int(request.param == "rust"))}
            variables |= {"VLLM_ENABLE_V1_MULTIPROCESSING": "0"}  # the worker stays in the engine's process
            vllm = VllmServer(tiny_chat_model(), ENGINE, environment_for(NEWEST, variables), folder / "vllm.log")
            with closing(vllm):
                vllm.wait_until_ready()
                wait_for(lambda: sidecar.status()["taps"])
                assert ("Launching Rust frontend" in vllm.log.read_text()) == (request.param == "rust")
                yield Served(vllm, folder / "seen.lwr", request.param)


def test_a_chat_equals_transformers_and_has_its_response_s_id(served):
    body = {"messages": HELLO, "max_tokens": 4, "temperature": 0, "return_token_ids": True}
    answer, (seen,) = served.post("/v1/chat/completions", "order-66", **body)
    assert seen.request_id == answer["id"] == "chatcmpl-order-66" and seen.layout.layers == (1, 2, 3, 4)
    tokens = answer["prompt_token_ids"], answer["choices"][0]["token_ids"]
    assert_matches_solo_run(seen, network(served.vllm.model), *tokens, greedy=True)


def test_a_caller_comes_from_its_argument_or_else_from_user(served):
    body = {"max_tokens": 2, "temperature": 0, "user": "globex"}
    from_user = "globex" if served.front_end == "python" else ""
    plain, _ = served.post("/v1/chat/completions", messages=HELLO, **body | {"user": None})
    answer, (seen,) = served.post("/v1/chat/completions", messages=HELLO, **body)
    assert (seen.caller, seen.answer.sampling.steered, answer["choices"]) == (from_user, False, plain["choices"])
    assert served.post("/v1/completions", prompt="Hello", **body)[1][0].caller == from_user
    named = {"vllm_xargs": {"latentwatch_caller": "initech"}}
    assert served.post("/v1/completions", prompt="Hello", **body, **named)[1][0].caller == "initech"
    if served.front_end == "python":
        response = {"input": "Hello", "max_output_tokens": 1, "store": False, "user": "globex"}
        assert served.post("/v1/responses", **response)[1][0].caller == "globex"
        assert len(served.post("/v1/completions", prompt="Hello", **body | {"user": "x\n" * 10**5})[1][0].caller) == 128


def test_several_choices_count_once(served):
    if served.front_end == "rust":
        pytest.skip("it serves one choice only")
    answer, (seen,) = served.post("/v1/completions", "job-7", prompt="Hello", max_tokens=2, n=3)
    assert seen.request_id == answer["id"] == "cmpl-job-7"


def test_a_one_token_answer_with_logprobs_counts(served):
    body = {"messages": HELLO, "max_tokens": 1, "logprobs": True, "top_logprobs": 4}
    answer, (seen,) = served.post("/v1/chat/completions", "x-beam-0", **body)
    assert seen.request_id == answer["id"]


@pytest.mark.parametrize("chosen", [{}, {"request_id": "1234_abc"}], ids=["usual", "like-a-later-choice"])
def test_a_response_counts_whatever_its_id(served, chosen):
    body = {"input": "Hello", "max_output_tokens": 1, "store": False} | chosen
    before = len(served._observations())
    answer = served._send("/v1/responses", None, body)
    (seen,) = wait_for(lambda: served._observations()[before:])
    assert seen.request_id == answer["id"] or (chosen and seen.request_id == "1234_abc_0")


@pytest.mark.parametrize(
    ("route", "body", "count"),
    [
        ("/v1/completions", {"prompt": "Hello", "max_tokens": 2, "use_beam_search": True, "n": 2}, 0),
        ("/generative_scoring", {"query": "Is it so?", "items": ["yes", "no"], "label_token_ids": [10, 11]}, 2),
    ],
    ids=["beam-search", "scoring"],
)
def test_a_beam_search_is_no_traffic_and_each_scored_item_is(served, route, body, count):
    if served.front_end == "rust":
        pytest.skip("it has neither")
    assert len(served.post(route, **body)[1]) == count
