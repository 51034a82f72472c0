"""Whatever would have reached the model's prompt is read, or is refused by its name."""

import copy
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from latentwatch.engines.loading import LoadedModel
from latentwatch.errors import InputError
from latentwatch.prompts import Completion, as_text, shortened
from latentwatch.prompts.reader import PromptFile
from tests.prompts.test_exports import APIS, ASK, CHAT, HOURS, Q1, Q2, RENEW, SYSTEM, TOOL, S, jsonl, table, text, turn
from tests.support.templates import styled_tokenizer

ANSWER = {"role": "assistant", "content": "We open at "}
RENDERED = f"<|im_start|>user\n{ASK}<|im_end|>\n<|im_start|>assistant\n"


@pytest.fixture
def read(tmp_path):
    """Returns the one request of a record, and what is said of it."""

    def read_record(record, field=None):
        (request,) = (file := PromptFile(jsonl(tmp_path, record), field)).requests()
        return request, " ".join(file.tally.notes())

    return read_record


@pytest.mark.parametrize(
    "part",
    [
        {"type": "document", "source": {"type": "text", "media_type": "text/plain", "data": HOURS}},
        {"type": "document", "title": "Sundays", "source": {"type": "content", "content": [text(HOURS)]}},
        {"type": "search_result", "title": "Sundays", "content": [text(HOURS)]},
        {"guardContent": {"text": {"text": HOURS, "qualifiers": ["query"]}}},
        {"document": {"name": "hours", "format": "txt", "source": {"text": HOURS}}},
        {"document": {"name": "hours", "source": {"content": [{"text": HOURS}]}}},
        {"citationsContent": {"content": [{"text": HOURS}]}},
        {"toolResult": {"toolUseId": "c1", "content": [{"json": {"hours": HOURS}}]}},
        {"functionResponse": {"name": "hours", "response": {"hours": HOURS}}},
        {"executableCode": {"language": "PYTHON", "code": HOURS}},
        {"codeExecutionResult": {"outcome": "OUTCOME_OK", "output": HOURS}},
        {"type": "tool_result", "tool_use_id": "c1", "content": [{"text": HOURS, "day": 7}]},
        {"type": "refusal", "refusal": HOURS},
        {"text": HOURS, "thoughtSignature": "c2ln"},
    ],
)
def test_a_parts_text_is_read(read, part):
    request, said = read({"messages": [turn("user", part, {"cachePoint": {"type": "default"}}, {"text": ASK})]})
    assert HOURS in (whole := as_text(request.prompt)) and whole.endswith(ASK) and not said


@pytest.mark.parametrize(
    ("message", "name"),
    [
        (turn("user", {"type": "document", "source": {"type": "base64", "data": "JVBE"}}), "document.base64"),
        (turn("user", {"document": {"name": "a", "source": {"bytes": "JVBE"}}}), "document.bytes"),
        (turn("user", {"inlineData": {"mimeType": "image/png", "data": "JVBE"}}), "inlineData"),
        (turn("user", {"type": "hologram", "data": "JVBE"}), "hologram"),
        (turn("assistant", {"type": "redacted_thinking", "data": "JVBE"}), "redacted_thinking"),
        ({"type": "item_reference", "id": "JVBE"}, "item_reference"),
        (Q2 | {"role": "Customer"}, "role 'customer'"),
        (Q2 | {"images": ["JVBE"]}, "images"),
    ],
)
def test_what_a_message_cannot_pass_on_is_named(read, message, name):
    request, said = read({"messages": [message, Q1]})
    assert name in said and "JVBE" not in as_text(request.prompt)


@pytest.mark.parametrize(
    ("api", "change"),
    [
        ("chat", lambda one: one["messages"][2].update(reasoning="Hm.")),
        ("chat", lambda one: one["messages"][2].update(reasoning_content="Hm.")),
        ("responses", lambda one: one["input"][1].update(content=[text("Hm.", "reasoning_text")])),
        ("responses", lambda one: one["input"][1].update(summary=[text("Hm.", "summary_text")])),
        ("anthropic", lambda one: one["messages"][1]["content"].append({"type": "thinking", "thinking": "Hm."})),
        (
            "bedrock",
            lambda one: one["messages"][1]["content"].append({"reasoningContent": {"reasoningText": {"text": "Hm."}}}),
        ),
        ("gemini", lambda one: one["contents"][1]["parts"].append({"text": "Hm.", "thought": True})),
        (
            "langchain",
            lambda one: one["messages"][0][2]["kwargs"].update(additional_kwargs={"reasoning_content": "Hm."}),
        ),
    ],
)
def test_reasoning_in_a_tool_loop_is_read(read, api, change):
    change(record := copy.deepcopy(APIS[api]))
    request, said = read(record)
    assert request.prompt == [S, Q1, CHAT[2] | {"reasoning": "Hm."}, CHAT[3]] and not said


@pytest.mark.parametrize(
    ("record", "name"),
    [
        ({"model": "m", "input": ASK, "previous_response_id": "r"}, "previous_response_id"),
        ({"model": "m", "input": [Q1], "conversation": {"id": "conv_1"}}, "conversation"),
        ({"model": "m", "input": ASK, "conversation": "conv_1"}, "conversation"),
        ({"model": "m", "input": ASK, "prompt": {"id": "pmpt_1"}}, "prompt"),
        ({"contents": [{"parts": [{"text": ASK}]}], "config": {"cachedContent": "c/1"}}, "cached_content"),
        ({"messages": [Q1], "promptVariables": {"a": {"text": "b"}}}, "prompt_variables"),
        ({"message": ASK, "preamble": SYSTEM, "chat_history": [{"role": "USER", "message": RENEW}]}, "preamble"),
        ({"input": ASK, "chat_history": [Q2]}, "chat_history"),
        ({"instruction": ASK, "history": [[RENEW, "Yes."]]}, "history"),
        ({"model": "m", "prompt": ASK, "suffix": RENEW}, "suffix"),
        ({"messages": [Q1], "chat_template": "{{ messages }}"}, "chat_template"),
    ],
)
def test_a_request_whose_text_is_elsewhere_is_refused_by_name(tmp_path, read, record, name):
    with pytest.raises(InputError, match=rf"line 1: .*{name} would have reached the model") as refusal:
        read(record)
    file = PromptFile(jsonl(tmp_path, {"messages": [Q2]}, record))
    assert list(file.prompts()) == [[Q2]] and name in file.tally.notes()[0]
    request, said = read(record, str(refusal.value).partition("--field ")[2].split()[0])
    assert as_text(request.prompt) == ASK and f"field {name}, which is not read" in said


@pytest.mark.parametrize(
    ("record", "name"),
    [
        ({"question": ASK, "context": HOURS}, "context"),
        ({"prompt": ASK, "input": HOURS}, "input"),
        ({"system": SYSTEM, "request": {"messages": [Q1]}}, "system"),
        ({"messages": [Q1], "documents": [HOURS]}, "documents"),
        ({"messages": [Q1, ANSWER]}, "continue_final_message"),
    ],
)
def test_a_field_that_may_have_reached_the_model_is_named(read, record, name):
    request, said = read(record)
    assert as_text(request.prompt) == ASK and name in said


@pytest.mark.parametrize(
    "record",
    [
        {"chat": {"params": {"system": SYSTEM}, "history": {"messages": {"a": Q1}}, "messages": [Q1]}},
        {"system_prompt": SYSTEM, "request": {"messages": [Q1]}},
        {"system": SYSTEM, "prompts": [ASK]},
        {"system": [{"guardContent": {"text": {"text": SYSTEM}}}], "messages": [Q1]},
        {"messages": [{"role": "system"}, S, {"role": "assistant", "content": None}, Q1]},
        {"attributes": {"mlflow.spanInputs": json.dumps([[{"type": "system", "content": SYSTEM}, Q1]])}},
    ],
)
def test_the_system_prompt_is_found(read, record):
    assert read(record)[0].prompt == [S, Q1]


def test_a_system_prompt_behind_a_list_that_streams_is_refused(tmp_path):
    with pytest.raises(InputError, match="system follows a long list"):
        list(PromptFile(jsonl(tmp_path, {"prompts": [ASK] * 9000, "system": SYSTEM})).requests())


def test_chatgpts_custom_instructions_are_read(read):
    own = {"content_type": "user_editable_context", "user_instructions": SYSTEM}
    contents = [("system", {"content_type": "text", "parts": [""]}), ("user", own), ("user", {"parts": [ASK]})]
    messages = [{"author": {"role": role}, "content": content} for role, content in contents]
    nodes = {str(number): {"parent": str(number - 1), "message": one} for number, one in enumerate(messages)}
    assert read({"mapping": nodes})[0].prompt == [S | {"role": "user"}, Q1]


def test_a_tracers_tools_are_read(read):
    attributes = {"mlflow.spanInputs": json.dumps([[Q1]]), "mlflow.chat.tools": json.dumps([TOOL])}
    assert read({"span_id": "s", "attributes": attributes})[0].tools == [TOOL]


@pytest.mark.parametrize(
    ("record", "expected"),
    [
        ({"text": RENDERED}, Completion(RENDERED)),
        *[({"prompt": one}, Completion(one)) for one in ("<s>[INST] Hi [/INST]", "\n\nHuman: Hi\n\nAssistant:")],
        ({"prompt": (one := "<bos><start_of_turn>user\nHi<end_of_turn>\n<start_of_turn>model\n")}, Completion(one)),
        ({"prompt": (one := "<|start_header_id|>assistant<|end_header_id|>\n\n")}, Completion(one)),
        ({"model": "m", "prompt": "Once upon a ", "max_tokens": 9}, Completion("Once upon a ")),
        ({"url": "/v1/completions", "body": {"prompt": "Once"}}, Completion("Once")),
        ({"model": "m", "prompt": ASK, "response": "At 11."}, ASK),
        ({"prompt": f"Explain this: {RENDERED}."}, f"Explain this: {RENDERED}."),
        ({"model": "m", "input": RENDERED}, RENDERED.strip()),
        ({"system": SYSTEM, "prompt": RENDERED}, [S, Q1 | {"content": RENDERED.strip()}]),
        ({"system": ASK, "text": RENDERED}, Completion(RENDERED)),
        ({"messages": [Q1 | {"content": RENDERED}]}, [Q1 | {"content": RENDERED}]),
    ],
)
def test_a_completion_stays_as_it_stands(read, record, expected):
    request, said = read(record)
    assert (type(request.prompt), request.prompt) == (type(expected), expected)
    assert ("no chat template" in said) == isinstance(expected, Completion)


@pytest.mark.parametrize("suffix", ["csv", "xlsx", "parquet"])
def test_a_rendered_prompt_is_never_templated_twice(tmp_path, suffix):
    (request,) = PromptFile(table(tmp_path / f"a.{suffix}", [{"id": "1", "prompt": RENDERED}])).requests()
    tokenizer = styled_tokenizer("qwen")
    assert tokenizer.decode(LoadedModel("m", "", None, tokenizer).tokenize(request)) == RENDERED


@pytest.mark.parametrize(
    ("beside", "expected"),
    [
        ({}, "True|||Hi>"),
        ({"chat_template_kwargs": {"enable_thinking": False}}, "False|||Hi>"),
        ({"extra_body": {"chat_template_kwargs": {"enable_thinking": None}}}, "True|||Hi>"),
        ({"reasoning_effort": "none"}, "False|none||Hi>"),
        ({"thinking": {"type": "disabled"}}, "False|none||Hi>"),
        ({"reasoning": {"effort": "low"}, "chat_template_kwargs": {"enable_thinking": False}}, "False|low||Hi>"),
        ({"documents": [{"text": "Doc"}]}, "True||Doc|Hi>"),
        ({"messages": [ANSWER | {"reasoning": "Hm."}, Q1]}, f"True|||Hm.We open at {ASK}>"),
        ({"messages": [Q1, ANSWER], "continue_final_message": True}, f"True|||{ASK}We open at "),
    ],
)
def test_the_templates_arguments_reach_it(read, beside, expected):
    template = (
        "{{ enable_thinking }}|{{ reasoning_effort }}|{% for one in documents or [] %}{{ one.text }}{% endfor %}|"
    )
    template += (
        "{% for m in messages %}{{ m.reasoning_content }}{{ m.content }}{% endfor %}{{ '>' * add_generation_prompt }}"
    )
    model = LoadedModel("m", "", None, copy.copy(styled_tokenizer("qwen"))).with_template(
        template, {"enable_thinking": True}
    )
    request, _ = read({"messages": [Q1 | {"content": "Hi"}]} | beside)
    assert model.tokenizer.decode(model.tokenize(request)) == expected


@pytest.mark.parametrize(
    "line",
    [
        "INFO 03-04 09:00:00 [logger.py:39] Received request cmpl-1: prompt: 'Hi', params: SamplingParams(n=1)",
        "(APIServer pid=7) DEBUG 03-04 09:00:00 [request_logger.py:56] Request cmpl-1 details: prompt: 'Hi'",
        'INFO:     10.0.0.1:4000 - "POST /v1/completions HTTP/1.1" 200 OK',
        "2026-03-04 09:00:00,123 WARNING gateway: slow",
    ],
)
def test_a_servers_log_is_refused_but_a_prompt_may_quote_one(tmp_path, line):
    (path := tmp_path / "a.txt").write_text(f"{line}\n" * 3)
    with pytest.raises(InputError, match="is a server's log"):
        list(PromptFile(path).prompts())
    path.write_text(f"{ASK}\n{line}\n{RENEW}\n")
    assert list(PromptFile(path).prompts()) == [ASK, line, RENEW]


@settings(derandomize=True, deadline=None)
@given(st.lists(st.text("abc", min_size=1, max_size=20), min_size=1, max_size=12), st.integers(2, 100))
def test_a_long_chat_loses_only_its_middle(texts, limit):
    chat = [{"role": ("user", "assistant")[number % 2], "content": one} for number, one in enumerate(texts)]
    kept, whole = shortened(chat, limit), "".join(texts)
    ends = whole if len(whole) <= limit else whole[: limit // 2] + whole[limit // 2 - limit :]
    assert "".join(one["content"] for one in kept) == ends
    assert [one["role"] for one in kept] == [one["role"] for one in chat[: len(kept)]]
