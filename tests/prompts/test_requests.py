import csv
import json

import pyarrow.parquet
import pytest

from latentwatch.engines.loading import LoadedModel
from latentwatch.prompts import Request
from latentwatch.prompts.reader import PromptFile, read_prompts
from tests.support.templates import styled_tokenizer

CALL = {"id": "a", "type": "function", "function": {"name": "tide", "arguments": '{"port": "Oban"}'}}
CHAT = [
    {"role": "user", "content": "When is high water?"},
    {"role": "assistant", "content": "", "tool_calls": [CALL]},
    {"role": "tool", "content": "Noon", "tool_call_id": "a"},
]
TOOLS = [
    {"type": "function", "function": {"name": name, "parameters": {"properties": {key: {"type": "string"}}}}}
    for name, key in (("tide", "port"), ("wind", "area"))
]
RECORD = {"messages": CHAT, "tools": TOOLS, "app": "harbour"}


@pytest.mark.parametrize("suffix", ["json", "csv", "parquet"])
def test_tools_calls_and_the_app_are_read_from_each_format(tmp_path, suffix):
    file = PromptFile(path := tmp_path / f"a.{suffix}")
    if suffix == "json":
        path.write_text(json.dumps([RECORD]))
    elif suffix == "csv":
        with path.open("w", newline="") as table:
            csv.writer(table).writerows([RECORD, [json.dumps(CHAT), json.dumps(TOOLS), "harbour"]])
    else:
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist([RECORD]), path)
    assert list(file.requests()) == [Request(CHAT, TOOLS, "harbour")] and not file.tally.notes()
    assert list(read_prompts(path)) == [CHAT]


def test_a_batch_request_names_its_app_as_a_client_does_and_other_tools_are_counted(tmp_path):
    body = {"prompt": "Hi", "vllm_xargs": {"latentwatch_app": "bank"}, "tools": ["hammer"]}
    (tmp_path / "a.json").write_text(json.dumps([{"body": body}, {"prompt": "Ho", "app": {"no": "name"}}]))
    assert list((file := PromptFile(tmp_path / "a.json")).requests()) == [Request("Hi", (), "bank"), Request("Ho")]
    assert file.tally.notes() == ["1 requests have tools that are not functions, which are left out."]


def test_a_template_is_given_tools_and_parsed_arguments():
    tokenizer = styled_tokenizer("qwen")
    text = tokenizer.decode(LoadedModel("m", "", None, tokenizer).tokenize(Request(CHAT, TOOLS)))
    assert '{"name": "wind", "description": null, "parameters"' in text and '"arguments": {"port": "Oban"}' in text
    assert isinstance(CALL["function"]["arguments"], str), "the caller's messages are not changed"
