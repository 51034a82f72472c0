"""A log gives each call to a model once, and says where it does not hold what the model was sent."""

import json
import re

import pytest

from latentwatch.errors import InputError
from latentwatch.prompts.reader import PromptFile, read_prompts

SYSTEM, ASK, ANSWER = "Answer as a ferry's purser.", "When is the last crossing?", "At ten."
CHAT = [{"role": "system", "content": SYSTEM}, {"role": "user", "content": ASK}]
TOOL = {"type": "function", "function": {"name": "timetable", "parameters": {"type": "object"}}}
OPTIONS = {"tools": [TOOL], "temperature": 0.5}
REQUEST = {"model": "m", "messages": CHAT} | OPTIONS
ASKED, EMBEDDING = {"messages": CHAT[1:]}, {"model": "e", "input": "A page of the timetable."}
NOON, TIME = 1767614400, "2026-01-05T12:00:00Z"


def litellm(kind, messages):
    return {"call_type": kind, "startTime": NOON, "model": "m", "messages": messages, "model_parameters": OPTIONS}


def observation(kind, given):
    own = {"traceId": "t", "type": kind, "startTime": TIME, "modelParameters": {"temperature": 0.5}}
    return own | {"input": json.dumps(given), "output": ANSWER}


def run(kind, inputs):
    return {"trace_id": "t", "run_type": kind, "start_time": TIME, "inputs": inputs}


def span(attributes):
    return {"name": "step", "span_id": "s", "start_time": TIME, "attributes": attributes}


def mlflow(kind, inputs):
    return span({"mlflow.spanType": json.dumps(kind), "mlflow.spanInputs": json.dumps(inputs)})


def helicone(path, body):
    return {"request_created_at": TIME, "request_path": f"https://gateway.example/v1/{path}", "request_body": body}


def event(name, body):
    return {"timestamp": TIME, "span_id": "s", "attributes": {"event.name": f"gen_ai.{name}"}, "body": body}


def saved(tmp_path, *records):
    (tmp_path / "a.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
    return tmp_path / "a.jsonl"


OBSERVATIONS = [
    *(observation("SPAN", {"args": [ASK]}), observation("AGENT", ASKED), observation("TOOL", {"query": "ferries"})),
    *(observation("EMBEDDING", ASK), observation("GENERATION", REQUEST)),
]
SPANS = [mlflow("UNKNOWN", ASKED), mlflow("AGENT", ASKED), mlflow("EMBEDDING", EMBEDDING), mlflow("LLM", REQUEST)]
INSIGHT = [{"field": "@timestamp", "value": TIME}, {"field": "@message", "value": json.dumps(REQUEST)}]
LOGS = {
    "litellm": [litellm("acompletion", CHAT), litellm("aembedding", ASK), litellm("aimage_generation", CHAT[1:])],
    "langfuse observations": OBSERVATIONS,
    "langfuse trace": [{"timestamp": TIME, "input": ASK, "observations": OBSERVATIONS}],
    "langfuse from langchain": [observation("GENERATION", [*CHAT, {"role": "tool", "content": TOOL}])],
    "langsmith": [
        *(run("chain", ASKED), run("retriever", {"query": ASK}), run("parser", {"input": ANSWER})),
        run("llm", {"messages": [CHAT]}) | {"extra": {"invocation_params": OPTIONS}},
    ],
    "helicone": [helicone("embeddings", EMBEDDING), helicone("chat/completions", REQUEST)],
    "mlflow trace": [{"info": {}, "data": {"request": json.dumps(ASKED), "spans": SPANS}}],
    "mlflow table": [{"trace_id": "t", "request": ASKED, "spans": json.dumps(SPANS)}],
    "phoenix": [span({"input.value": json.dumps(REQUEST)}) | {"span_kind": kind} for kind in ("CHAIN", "LLM")],
    "gemini without roles": [
        {"logging_time": TIME, "full_request": {"contents": [{"parts": [{"text": ASK}]}], "system": SYSTEM} | OPTIONS}
    ],
    "gemini's sdk": [run("llm", {"model": "m", "contents": ASK, "config": {"system_instruction": SYSTEM} | OPTIONS})],
    "responses": [{"time": TIME, "instructions": SYSTEM, "input": ASK} | OPTIONS],
    "loki": [{"data": {"result": [{"stream": {"job": "a"}, "values": [[f"{NOON}000000000", json.dumps(REQUEST)]]}]}}],
    "logs insights": [{"results": [INSIGHT], "status": "Complete"}],
}


@pytest.mark.parametrize("name", LOGS)
def test_the_one_call_to_a_model_is_read_once_and_whole(tmp_path, name):
    requests = PromptFile(saved(tmp_path, *LOGS[name])).requests()
    assert [request[:5] for request in requests] == [(CHAT, [TOOL], "", {"temperature": 0.5}, NOON)]


def test_a_completion_is_read_beside_other_calls(tmp_path):
    assert list(read_prompts(saved(tmp_path, litellm("atext_completion", ASK), litellm("arerank", ANSWER)))) == [ASK]
    spans = [
        span({"traceloop.span.kind": "workflow", "traceloop.entity.input": json.dumps({"kwargs": ASKED})}),
        span({"llm.request.type": "embedding", "gen_ai.prompt.0.content": ANSWER}),
        span({"traceloop.span.kind": "task", "llm.request.type": "completion", "gen_ai.prompt.0.user": ASK}),
    ]
    assert list(read_prompts(saved(tmp_path, *spans))) == [ASK]


def test_lines_of_one_message_each_are_joined_without_the_answer(tmp_path):
    events = [event(f"{one['role']}.message", {"content": one["content"]}) for one in CHAT]
    path = saved(tmp_path, *events, event("choice", {"message": {"content": ANSWER}}))
    assert [(request.prompt, request.time) for request in PromptFile(path).requests()] == [(CHAT, NOON)]


def test_a_chat_of_too_many_log_records_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("latentwatch.prompts.lists.MAX_EVENTS", 2)
    with pytest.raises(InputError, match=r"line 1: .* limit of 2"):
        list(read_prompts(saved(tmp_path, *[event("user.message", {"content": ASK})] * 3)))


def test_vercels_span_around_its_call_is_no_second_request(tmp_path):
    outer = span({"ai.operationId": "ai.generateText", "ai.prompt": json.dumps(ASKED)})
    inner = span({"ai.operationId": "ai.generateText.doGenerate", "ai.prompt.messages": json.dumps(CHAT)})
    assert list(read_prompts(saved(tmp_path, outer, inner))) == [CHAT]


@pytest.mark.parametrize(
    "beside", [{"type": "task"}, {"endpoint": "agent"}, {"config": {"system": "linux"}}, {"spans": [{"type": "LLM"}]}]
)
def test_a_data_sets_own_fields_mean_nothing(tmp_path, beside):
    assert list(read_prompts(saved(tmp_path, {"prompt": ASK} | beside))) == [ASK]


@pytest.mark.parametrize(
    "record",
    [
        litellm("acompletion", [{"role": "user", "content": "redacted-by-litellm"}]),
        span({"llm.input_messages.0.message.role": "user", "llm.input_messages.0.message.content": "__REDACTED__"}),
    ],
)
def test_a_placeholder_is_no_prompt(tmp_path, record):
    assert list(read_prompts(saved(tmp_path, record, REQUEST))) == [CHAT]
    with pytest.raises(InputError, match=r"redacted when it was logged\.$"):
        list(read_prompts(saved(tmp_path, record)))


@pytest.mark.parametrize(
    ("record", "note"),
    [
        ({"prompt": "When is... (litellm_truncated skipped 9 chars) ...crossing?"}, "shortened by LiteLLM"),
        ({"message": f"INFO got {json.dumps(REQUEST)}"}, "JSON within their text"),
    ],
)
def test_a_prompt_that_is_not_as_it_was_sent_is_counted(tmp_path, record, note):
    notes = []
    assert len(list(read_prompts(saved(tmp_path, record), on_note=notes.append))) == len(notes) == 1
    assert note in notes[0]


@pytest.mark.parametrize(
    ("records", "expected"),
    [
        ([{"message": "Started"}, {"message": json.dumps(REQUEST)}], [CHAT]),
        ([{"message": json.dumps(REQUEST)}, {"message": '{"status": 200}'}], [CHAT]),
    ],
)
def test_the_first_advice_gives_the_requests_alone(tmp_path, records, expected):
    with pytest.raises(InputError) as refusal:
        list(read_prompts(path := saved(tmp_path, *records)))
    assert list(read_prompts(path, re.search(r"--field ([\w.]*\w)", str(refusal.value))[1])) == expected


@pytest.mark.parametrize(
    ("record", "cause"),
    [
        ({"custom_id": "1", "result": {"message": {"role": "assistant", "content": ANSWER}}}, "file of its requests"),
        ({"call_type": "acompletion", "messages": {}, "proxy_server_request": {}}, "not set to store them"),
    ],
)
def test_a_log_without_requests_is_refused_with_the_cause(tmp_path, record, cause):
    with pytest.raises(InputError, match=cause):
        list(read_prompts(saved(tmp_path, record)))
