"""Exports of gateways, tracers and APIs give the requests that the model was sent."""

import copy
import csv
import json
import random
import re
import shlex
from pathlib import Path

import openpyxl
import pyarrow.parquet
import pytest

from latentwatch.errors import InputError
from latentwatch.prompts import as_messages
from latentwatch.prompts.reader import PromptFile, read_prompts

LOGS = Path(__file__).parents[1] / "fixtures/logs"
SYSTEM, ASK, RENEW = (
    "Answer as the desk clerk of a small library.",
    "When do you open on Sundays?",
    "Can I renew a book by phone?",
)
HOURS, ARGUMENTS, SCHEMA = "Sundays 11 to 15", {"day": "Sunday"}, {"type": "object", "properties": {"a.b": {}}}
S, Q1, Q2 = {"role": "system", "content": SYSTEM}, {"role": "user", "content": ASK}, {"role": "user", "content": RENEW}
CALL = {"id": "c1", "type": "function", "function": {"name": "hours", "arguments": json.dumps(ARGUMENTS)}}
TOOL = {"type": "function", "function": {"name": "hours", "parameters": SCHEMA}}
CHAT = [
    *(S, Q1),
    {"role": "assistant", "content": "", "tool_calls": [CALL]},
    {"role": "tool", "content": HOURS, "tool_call_id": "c1"},
]
TOOL_TURN = [Q1, CHAT[2] | {"tool_calls": [CALL | {"function": {"name": "hours", "arguments": "{}"}}]}, CHAT[3]]
CASES = {
    "langfuse_export.json": [ASK, [S, Q2], [S, Q1]],
    "langfuse_export.csv": [[S, Q1]],
    "litellm_spend_text.jsonl": [[S, Q1], [S, Q2]],
    "litellm_spend_objects.jsonl": [[S, Q1], [S, Q2]],
    "anthropic_system.jsonl": [[S, Q1], [S, Q2]],
    "responses_instructions.jsonl": [[S, Q1], [S, Q2]],
    "anthropic_tool_result.jsonl": [TOOL_TURN],
    "responses_tool_turn.jsonl": [RENEW, TOOL_TURN],
    "turns.jsonl": [ASK, RENEW],
    "otel_spans.json": [[S, Q1]],
    "chatgpt_conversations.json": [[Q1]],
}


def turn(role, *parts, name="content"):
    return {"role": role, name: list(parts)}


def text(words, kind="text"):
    return {"type": kind, "text": words}


def langchain(kind, **fields):
    return {"lc": 1, "type": "constructor", "id": ["langchain", "messages", f"{kind}Message"], "kwargs": fields}


# One request as each API spells it.
APIS = {
    "chat": {"model": "m", "messages": CHAT, "tools": [TOOL], "temperature": 0.5, "max_completion_tokens": 9},
    "responses": {
        **{"model": "m", "instructions": SYSTEM, "temperature": 0.5, "max_output_tokens": 9},
        "tools": [{"type": "function", "name": "hours", "parameters": SCHEMA}],
        "input": [
            {"type": "message"} | turn("user", text(ASK, "input_text")),
            {"type": "reasoning", "summary": []},
            {"type": "function_call", "id": "fc_1", "call_id": "c1"} | CALL["function"],
            {"type": "function_call_output", "call_id": "c1", "output": HOURS},
        ],
    },
    "anthropic": {
        **{"model": "m", "system": [text(SYSTEM)], "temperature": 0.5, "max_tokens": 9},
        "tools": [{"name": "hours", "input_schema": SCHEMA}],
        "messages": [
            Q1,
            turn("assistant", {"type": "tool_use", "id": "c1", "name": "hours", "input": ARGUMENTS}),
            turn("user", {"type": "tool_result", "tool_use_id": "c1", "content": [text(HOURS)]}),
        ],
    },
    "bedrock": {
        **{"system": [{"text": SYSTEM}], "inferenceConfig": {"temperature": 0.5, "maxTokens": 9}},
        "toolConfig": {"tools": [{"toolSpec": {"name": "hours", "inputSchema": {"json": SCHEMA}}}]},
        "messages": [
            turn("user", {"text": ASK}),
            turn("assistant", {"toolUse": {"toolUseId": "c1", "name": "hours", "input": ARGUMENTS}}),
            turn("user", {"toolResult": {"toolUseId": "c1", "content": [{"text": HOURS}]}}),
        ],
    },
    "gemini": {
        "systemInstruction": {"parts": [{"text": SYSTEM}]},
        "generationConfig": {"temperature": 0.5, "maxOutputTokens": 9},
        "tools": [{"functionDeclarations": [TOOL["function"]]}],
        "contents": [
            turn("user", {"text": ASK}, name="parts"),
            turn("model", {"functionCall": {"id": "c1", "name": "hours", "args": ARGUMENTS}}, name="parts"),
            turn("user", {"functionResponse": {"id": "c1", "name": "hours", "response": HOURS}}, name="parts"),
        ],
    },
    "langchain": {
        "invocation_params": {"temperature": 0.5, "max_tokens": 9},
        "tools": [TOOL],
        "messages": [
            [
                langchain("System", content=SYSTEM),
                langchain("Human", content=ASK),
                langchain("AI", content="", tool_calls=[{"id": "c1", "name": "hours", "args": ARGUMENTS}]),
                langchain("Tool", content=HOURS, tool_call_id="c1"),
            ]
        ],
    },
}
OTHER = {"messages": [Q2]}
WRAPPERS = {
    "bare": lambda request: request,
    "openai batch": lambda request: {"custom_id": "1", "url": "/v1/responses", "body": request},
    "anthropic batch": lambda request: {"requests": [{"custom_id": "1", "params": request}]},
    "gateway": lambda request: {"messages": "{}", "proxy_server_request": json.dumps(request), "response": OTHER},
    "trace": lambda request: {"name": "desk", "input": json.dumps(json.dumps(request)), "output": json.dumps(OTHER)},
    "log line": lambda request: {"message": "POST done", "http": {"request": {"body": json.dumps(request)}}},
    "in a message": lambda request: {"level": "info", "message": json.dumps(request)},
    "metadata": lambda request: {"messages": {}, "metadata": {"call": request}},
    "arguments": lambda request: {"name": "ask", "input": {"args": [], "kwargs": request}},
    "search hits": lambda request: {"took": 3, "hits": {"hits": [{"_source": {"request": request}}]}},
    "printed": lambda request: {"request": repr(request)},
}


def flat(value, prefix=""):
    if not isinstance(value, dict | list):
        return {prefix: value}
    items = value.items() if isinstance(value, dict) else enumerate(value)
    return {name: leaf for step, item in items for name, leaf in flat(item, f"{prefix}.{step}".lstrip(".")).items()}


def part(kind, **fields):
    return {"type": kind, **fields}


SETTINGS = {"gen_ai.system": "openai", "gen_ai.request.temperature": 0.5, "gen_ai.request.max_tokens": 9}
DEFINED = SETTINGS | {"gen_ai.tool.definitions": json.dumps([TOOL])}
GEN_AI = {
    "gen_ai.system_instructions": json.dumps([part("text", content=SYSTEM)]),
    "gen_ai.input.messages": json.dumps(
        [
            turn("user", part("text", content=ASK), name="parts"),
            turn("assistant", part("tool_call", id="c1", name="hours", arguments=ARGUMENTS), name="parts"),
            turn("tool", part("tool_call_response", id="c1", response=HOURS), name="parts"),
        ]
    ),
    "gen_ai.output.messages": json.dumps([turn("assistant", part("text", content="At 11."), name="parts")]),
}
EVENTS = [
    (f"gen_ai.{one['role']}.message", {"content": one["content"], "id": one.get("tool_call_id", "")} | calls)
    for one, calls in zip(CHAT, ({}, {}, {"tool_calls": json.dumps([CALL])}, {}), strict=True)
]
# The same request by each convention: a span's attributes, and its events.
SPANS = {
    "gen_ai": (DEFINED | GEN_AI, []),
    "details event": (DEFINED, [("gen_ai.client.inference.operation.details", GEN_AI)]),
    "prompt event": (DEFINED, [("gen_ai.content.prompt", {"gen_ai.prompt": json.dumps(CHAT)})]),
    "message events": (DEFINED, [*EVENTS, ("gen_ai.choice", {"content": "At 11."})]),
    "openllmetry": (
        SETTINGS
        | flat([S, Q1 | {"content": json.dumps([text(ASK)])}], "gen_ai.prompt")
        | flat(
            {"2": {"role": "assistant", "tool_calls": [{"id": "c1"} | CALL["function"]]}, "3": CHAT[3]}, "gen_ai.prompt"
        )
        | flat([{"name": "hours", "parameters": json.dumps(SCHEMA)}], "llm.request.functions"),
        [],
    ),
    "openinference": (
        {"openinference.span.kind": "LLM", "llm.system": "openai", "llm.tools.0.tool.json_schema": json.dumps(TOOL)}
        | {"llm.invocation_parameters": '{"temperature": 0.5, "max_tokens": 9}'}
        | flat(
            [
                {"message": S},
                {"message": turn("user", {"message_content": text(ASK)}, name="contents")},
                {"message": {"role": "assistant", "tool_calls": [{"tool_call": CALL}]}},
                {"message": CHAT[3]},
            ],
            "llm.input_messages",
        ),
        [],
    ),
    "vercel": (
        SETTINGS
        | {"ai.prompt.tools": json.dumps([json.dumps({"type": "function", "name": "hours", "inputSchema": SCHEMA})])}
        | {
            "ai.prompt.messages": json.dumps(
                [
                    *(S, turn("user", text(ASK))),
                    turn("assistant", part("tool-call", toolCallId="c1", toolName="hours", input=ARGUMENTS)),
                    turn("tool", part("tool-result", toolCallId="c1", output=part("text", value=HOURS))),
                ]
            )
        },
        [],
    ),
}
NOON = 1767614400


def typed(attributes):
    kinds = {str: "stringValue", float: "doubleValue", int: "intValue"}
    spelt = {name: (kinds[type(one)], str(one) if type(one) is int else one) for name, one in attributes.items()}
    return [{"key": name, "value": {kind: value}} for name, (kind, value) in spelt.items()]


def otlp(attributes, events):
    events = [{"name": name, "attributes": typed(fields)} for name, fields in events]
    span = {"spanId": "a", "startTimeUnixNano": f"{NOON}000000000", "attributes": typed(attributes), "events": events}
    agent = {"spanId": "b", "attributes": typed(GEN_AI | {"gen_ai.operation.name": "invoke_agent"})}
    query = {"spanId": "c", "attributes": typed({"db.query.text": "SELECT 1"})}
    resource = {"attributes": typed({"service.name": "desk"})}
    return {"resourceSpans": [{"resource": resource, "scopeSpans": [{"spans": [query, span, agent]}]}]}


def console(attributes, events):
    events = [{"name": name, "attributes": fields} for name, fields in events]
    return {"name": "chat", "start_time": "2026-01-05T12:00:00.000000Z", "attributes": attributes, "events": events}


def jaeger(attributes, events):
    def tags(fields):
        return [{"key": name, "type": "string", "value": value} for name, value in fields.items()]

    logs = [{"fields": tags(fields | {"event": name})} for name, fields in events]
    span = {"spanID": "a", "startTime": NOON * 10**6, "tags": tags(attributes), "logs": logs}
    return {"data": [{"traceID": "t", "spans": [span], "processes": {}}], "errors": None}


def jsonl(tmp_path, *records):
    (tmp_path / "a.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
    return tmp_path / "a.jsonl"


def table(path, rows):
    names = list(dict.fromkeys(name for row in rows for name in row))
    cells = [[row.get(name) for name in names] for row in rows]
    cells = [[json.dumps(cell) if isinstance(cell, dict | list) else cell for cell in row] for row in cells]
    if path.suffix == ".parquet":
        pyarrow.parquet.write_table(pyarrow.table(dict(zip(names, zip(*cells, strict=True), strict=True))), path)
    elif path.suffix == ".xlsx":
        book = openpyxl.Workbook()
        for row in (["Export"], [], names, *cells):
            book.active.append(row)
        book.save(path)
    else:
        with path.open("w", newline="", encoding="utf-8-sig") as file:
            csv.writer(file, delimiter=";").writerows([names, *cells])
    return path


def assert_whole(path, time=None):
    """The request is read as it was sent, also through the field that the summary names."""
    (request,) = (file := PromptFile(path)).requests()
    assert request[:5] == (CHAT, [TOOL], "", {"temperature": 0.5, "max_tokens": 9}, time) and not file.tally.losses
    (name,) = file.tally.fields
    assert request in PromptFile(path, name.partition(" with ")[0]).requests()


@pytest.mark.parametrize("name", CASES)
def test_small_exports_need_no_option_however_they_were_saved(tmp_path, name):
    for encoding in ("utf-8", "utf-8-sig", "utf-16"):
        (tmp_path / name).write_text((LOGS / name).read_text(), encoding, newline="\r\n")
        assert list(read_prompts(tmp_path / name)) == CASES[name]


@pytest.mark.parametrize("suffix", ["csv", "xlsx", "parquet"])
@pytest.mark.parametrize("name", [name for name in CASES if name.endswith(".jsonl")])
def test_small_exports_read_the_same_as_tables(tmp_path, name, suffix):
    rows = list(map(json.loads, (LOGS / name).read_text().splitlines()))
    assert list(read_prompts(table(tmp_path / f"a.{suffix}", rows))) == CASES[name]


@pytest.mark.parametrize("wrapper", WRAPPERS)
@pytest.mark.parametrize("api", APIS)
def test_each_api_in_each_wrapper(tmp_path, api, wrapper):
    assert_whole(jsonl(tmp_path, WRAPPERS[wrapper](APIS[api])))


@pytest.mark.parametrize("exporter", [otlp, console, jaeger])
@pytest.mark.parametrize("convention", SPANS)
def test_each_convention_from_each_exporter(tmp_path, convention, exporter):
    (tmp_path / "a.json").write_text(json.dumps(exporter(*SPANS[convention]), indent=1))
    assert_whole(tmp_path / "a.json", NOON)


def test_spans_as_rows_of_a_table(tmp_path):
    attributes, time = SPANS["gen_ai"][0], {"Timestamp": "2026-01-05 12:00:00.000000000"}
    assert_whole(table(tmp_path / "a.csv", [time | {"SpanAttributes": attributes}]), NOON)
    assert_whole(table(tmp_path / "b.csv", [time | flat(attributes, "attributes")]), NOON)
    assert_whole(table(tmp_path / "c.csv", [time | attributes]), NOON)


def test_log_records_of_one_message_each_are_joined(tmp_path):
    def record(span, role, content):
        body = {"kvlistValue": {"values": typed({"content": content})}}
        return {"spanId": span, "timeUnixNano": f"{NOON}000000000", "eventName": f"gen_ai.{role}.message", "body": body}

    records = [record("a", "system", SYSTEM), record("a", "user", ASK), record("b", "user", RENEW)]
    path = jsonl(tmp_path, {"resourceLogs": [{"scopeLogs": [{"logRecords": records}]}]})
    assert [(one.prompt, one.time) for one in PromptFile(path).requests()] == [([S, Q1], NOON), ([Q2], NOON)]


def test_a_table_with_a_column_for_each_leaf(tmp_path):
    rows = [flat({"request": {"messages": messages}}) for messages in ([S, Q1], [Q2])]
    assert list(read_prompts(table(tmp_path / "a.csv", rows))) == [[S, Q1], [Q2]]


def test_of_two_copies_the_whole_request_is_read(tmp_path):
    request = APIS["anthropic"]
    assert_whole(jsonl(tmp_path, {"prompt": ASK, "log": {"messages": request["messages"]}, "request": request}))


@pytest.mark.parametrize(
    ("record", "expected"),
    [
        ({"prompt": '{"message": "Hi"}'}, '{"message": "Hi"}'),
        ({"prompt": "{}"}, "{}"),
        ({"text": '["a"]'}, '["a"]'),
        ({"input": '{"city": "Oban"}'}, '{"city": "Oban"}'),
        ({"model": "m", "input": '{"query": "Hi"}'}, '{"query": "Hi"}'),
        ({"prompt": '"Hi"', "timestamp": 1}, '"Hi"'),
        ({"input": '"Hi\\nHo"', "traceId": "t"}, "Hi\nHo"),
        ({"input": {"args": ["Hi"], "kwargs": {}}, "traceId": "t"}, "Hi"),
        ({"messages": [Q1 | {"content": json.dumps(OTHER)}]}, [Q1 | {"content": json.dumps(OTHER)}]),
        ({"prompt": ASK, "chosen": [Q1], "metadata": {"query": "x"}}, [Q1]),
        ({"text": "Hi", "spans": [{"start": 0}], "data": [1]}, "Hi"),
        ({"instruction": "", "input": "Hi"}, "Hi"),
        ({"turns": [{"content": "Hi"}, {"content": "Ho"}]}, "Hi"),
        ({"system_prompt": SYSTEM, "question": ASK}, [S, Q1]),
        ({"dialogue": [S, Q1]}, [S, Q1]),
        ({"conversation": "c-17", "messages": [Q1]}, [Q1]),
    ],
)
def test_users_text_stays_text_and_a_data_set_keeps_its_prompt(tmp_path, record, expected):
    assert list(read_prompts(jsonl(tmp_path, record))) == [expected]


def test_a_logs_other_records_are_left_out_and_counted(tmp_path):
    records = [
        {"name": "weather", "input": '{"city": "Oban"}'},
        {"name": "desk", "input": json.dumps([S, Q1])},
        {"name": "desk", "input": json.dumps([S, Q1])[:40]},
        {"call_type": "aembedding", "request": {"model": "e", "input": "A page."}},
        {"name": "desk", "input": None},
        {"name": "desk", "input": [turn("user", text(ASK), {"type": "image_url"})], "temperature": 9},
    ]
    file = PromptFile(jsonl(tmp_path, *records))
    assert [request.prompt for request in file.requests()] == [[S, Q1], [Q1]]
    assert file.tally.summary().endswith("read 2 prompts, from the field input (2); left out 4 records.")
    said = ("is blank", "['city']", "cut short", "no call to a model", "kind image_url", "value of temperature")
    assert all(words in note for words, note in zip(said, file.tally.notes(), strict=True))


@pytest.mark.parametrize(
    ("records", "expected"),
    [
        ([{"question": ASK, "query": RENEW}], [[ASK], [RENEW]]),
        ([{"before": {"messages": [Q1]}, "after it": json.dumps(OTHER)}], [[[Q1]], [[Q2]]]),
        ([{"prompt": "greeting-v2", "request": APIS["anthropic"] | OTHER}], [["greeting-v2"], [[S, Q2]]]),
        ([{"message": "Started"}, {"message": "Got one", "request": OTHER}], [[[Q2]], ["Started", "Got one"]]),
        ([{"text": RENEW, "shots": [Q1]}], [[RENEW], [[Q1]]]),
        ([{"prompt": ASK}, {"other": RENEW}], [[ASK]]),
    ],
)
def test_each_advice_of_a_refusal_works(tmp_path, records, expected):
    with pytest.raises(InputError) as refusal:
        list(read_prompts(path := jsonl(tmp_path, *records)))
    advised = re.findall(r"--field ('[^']*'|\S+)", str(refusal.value).removesuffix("."))
    assert [list(read_prompts(path, *shlex.split(field))) for field in advised] == expected


@pytest.mark.parametrize(
    ("record", "field", "expected"),
    [
        ({"id": "1", "event": json.dumps({"ask": ASK})}, "event.ask", [ASK]),
        ({"name": "desk", "input": json.dumps({"city": "Oban", "ask": ASK})}, "input.ask", [ASK]),
        ({"page": {"calls": [{"ask": ASK}, {"ask": RENEW}]}}, "page.calls.ask", [ASK, RENEW]),
        ({"data": [{"ask": ASK}, {"ask": RENEW}]}, "ask", [ASK, RENEW]),
        ({"asks": [ASK, RENEW]}, "asks", [ASK, RENEW]),
        ({"prompt": [ASK, RENEW]}, "prompt", [ASK, RENEW]),
        ({"train": [OTHER], "test": [{"messages": [Q1]}]}, "test", [[Q1]]),
        ({"run_type": "chain", "inputs": OTHER}, "inputs", [[Q2]]),
    ],
)
def test_a_prompt_under_an_unknown_name_needs_its_field(tmp_path, record, field, expected):
    with pytest.raises(InputError, match="with --field"):
        list(read_prompts(path := jsonl(tmp_path, record)))
    assert list(read_prompts(path, field)) == expected


def test_a_request_that_was_cut_short_is_no_prompt(tmp_path):
    with pytest.raises(InputError, match="proxy_server_request are not valid JSON"):
        list(read_prompts(jsonl(tmp_path, {"messages": "{}", "proxy_server_request": json.dumps(OTHER)[:-9]})))


def test_spans_without_content_are_refused_with_the_cause(tmp_path):
    with pytest.raises(InputError, match="set to capture content"):
        list(read_prompts(jsonl(tmp_path, console(SETTINGS, []))))


def test_a_path_goes_through_json_text_lists_and_dotted_keys(tmp_path):
    path = jsonl(tmp_path, {"Call": json.dumps({"a.b": {"messages": [S, Q1]}})}, {"call": {}})
    assert list(read_prompts(path, "call.a.b")) == [[S, Q1]]
    assert list(read_prompts(path, "call.a.b.messages[1].content")) == [ASK]
    assert list(read_prompts(LOGS / "turns.jsonl", "turns")) == [ASK, RENEW]
    assert list(read_prompts(LOGS / "turns.jsonl", "turns.1")) == ["Say that again, shorter."]


def test_a_damaged_record_is_read_or_refused_and_never_crashes(tmp_path):
    rng, outcomes = random.Random(0), set()
    records = [*APIS.values(), *(make(*span) for make in (otlp, jaeger) for span in SPANS.values())]
    records += json.loads((LOGS / "chatgpt_conversations.json").read_text())
    junk = [None, 7, 1e308, True, "", "x", "[{", "\ud83d", [], {}, [[]], [None], [{}], ["a", 1], {"type": []}, Q1]
    for _ in range(600):
        holder = record = copy.deepcopy(rng.choice(records))
        while True:
            step = rng.choice(list(holder) if isinstance(holder, dict) else range(len(holder)))
            if not (holder[step] and isinstance(holder[step], dict | list)) or rng.random() < 0.15:
                break
            holder = holder[step]
        holder[step] = rng.choice(junk)
        try:
            requests = list(PromptFile(jsonl(tmp_path, record)).requests())
            assert all(isinstance(one["content"], str) for found in requests for one in as_messages(found.prompt))
            outcomes.add("read")
        except InputError:
            outcomes.add("refused")
    assert outcomes == {"read", "refused"}
