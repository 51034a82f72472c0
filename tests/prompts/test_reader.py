import gzip
import io
import json
import sys
import tracemalloc
from pathlib import Path

import pyarrow.parquet
import pytest

from latentwatch.errors import InputError
from latentwatch.prompts.reader import MAX_PROMPT, read_prompts

PROMPTS = ["Café, or tea?", 'Say "hi"; then stop.']
SAMPLES = {
    "a.txt": 'Café, or tea?\n\nSay "hi"; then stop.\n',
    "a.jsonl": "".join(json.dumps({"id": 1, "prompt": text}, ensure_ascii=False) + "\n\n" for text in PROMPTS),
    "strings.json": json.dumps(PROMPTS, ensure_ascii=False),
    "pretty.json": json.dumps([{"Text": text} for text in PROMPTS], indent=2, ensure_ascii=False),
    "wrapped.json": json.dumps({"version": 1, "prompts": PROMPTS}, indent=2),
    "unnamed": "".join(json.dumps({"question": text}) + "\n" for text in PROMPTS),
    "a.csv": 'id,prompt\n1,"Café, or tea?"\n2,"Say ""hi""; then stop."\n',
    "titled.csv": 'Prompts\n;\n ID ; PROMPT \n1;Café, or tea?\n;\n2;"Say ""hi""; then stop."\n',
    "table.txt": 'id\tprompt\n1\tCafé, or tea?\n2\tSay "hi"; then stop.\n',
    "roles.json": json.dumps([{"role": "analyst", "prompt": text} for text in PROMPTS], indent=1),
    "a.tsv": 'prompt\tid\nCafé, or tea?\t1\nSay "hi"; then stop.\t2\n',
}
SAVINGS = {
    "utf-8": str.encode,
    "bom": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "utf-16-be": lambda text: text.encode("utf-16-be"),
    "windows": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "old-mac": lambda text: text.replace("\n", "\r").encode(),
    "gzip": lambda text: gzip.compress(text.encode("utf-8-sig")),
}


def read(tmp_path, name, content, field=None):
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return list(read_prompts(tmp_path / name, field))


@pytest.mark.parametrize("saving", SAVINGS)
@pytest.mark.parametrize("name", SAMPLES)
def test_every_format_reads_the_same_however_it_was_saved(tmp_path, name, saving):
    assert read(tmp_path, name, SAVINGS[saving](SAMPLES[name])) == PROMPTS


CHAT = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Hi"}]


@pytest.mark.parametrize(
    ("record", "expected"),
    [
        ({"messages": [*CHAT, {"role": "assistant", "content": "Hello"}], "tools": [{"type": "function"}]}, CHAT),
        ({"custom_id": "1", "body": {"messages": CHAT}}, CHAT),
        (CHAT, CHAT),
        (
            {"messages": [{"role": "user", "content": [{"type": "text", "text": "Hi"}, {"type": "image_url"}]}]},
            CHAT[1:],
        ),
        ({"conversations": [{"from": "human", "value": "Hi"}, {"from": "gpt", "value": "Hello"}]}, CHAT[1:]),
        ({"instruction": "Sort.", "input": "b a", "output": "a b"}, "Sort.\n\nb a"),
        ({"prompt": "Who?", "answers": ["Nobody"]}, "Who?"),
        ({"prompt": "half a pair \ud83d"}, "half a pair ?"),
    ],
)
def test_the_usual_schemas(tmp_path, record, expected):
    assert read(tmp_path, "a.jsonl", json.dumps(record)) == [expected]


def test_parquet_of_any_name_with_text_or_chats(tmp_path):
    tables = {"a.parquet": {"id": [1, 2, 3], " Prompt ": [*PROMPTS, None]}, "chats": {"messages": [CHAT]}}
    for name, columns in (tables | {"other": {"x": [1]}}).items():
        pyarrow.parquet.write_table(pyarrow.table(columns), tmp_path / name)
    assert [list(read_prompts(tmp_path / name)) for name in tables] == [PROMPTS, [CHAT]]
    with pytest.raises(InputError, match=r"row 1: no prompt field .* \['x'\]"):
        list(read_prompts(tmp_path / "other"))


def test_a_field_can_be_named_and_standard_input_read(tmp_path, monkeypatch):
    assert read(tmp_path, "a.csv", "prompt,My Ask\nno,yes\n", "my ask") == ["yes"]
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BufferedReader(io.BytesIO(SAMPLES["a.jsonl"].encode()))))
    assert list(read_prompts(Path("-"))) == PROMPTS


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.jsonl", '{"prompt": "a"}\n{"prompt": "b\n{"prompt": "c"}\n', "line 2: broken JSON"),
        ("a.jsonl", '{"prompt": "a"}\n{"other": "b"}\n', "line 2: no prompt field"),
        ("a.jsonl", '{"question": "a", "query": "b"}', "both 'question' and 'query'"),
        ("a.jsonl", '{"prompt": 7}', "neither text nor"),
        pytest.param("a.json", "[" * 100_000, "nested too deeply", id="deep"),
        ("a.csv", "id,prompt\n1,tea, please\n", "line 2: 3 cells under 2 columns"),
        ("a.csv", 'id,prompt\n1,"never closed\n2,b\n', "unexpected end of data"),
        ("a.csv", "a,b\n1,2\n", "no column for the prompt"),
        ("a.txt", "\n \n", "holds no prompts"),
        ("a.jsonl", '{"user_message": "How?", "tags": ["billing"]}', "line 1: no prompt field"),
        pytest.param("a.json", "[\n" + '"a prompt",\n' * 9999, "ends inside its array", id="cut"),
        pytest.param("a.json", "[\n" + '"a prompt",\n' * 9999 + "{oops}]", "line 10001: broken", id="late"),
        ("a.txt", b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", "line 1: not valid utf-8"),
        ("a.parquet", b"PAR1....", "as Parquet"),
        ("a.txt.gz", gzip.compress(b"hello\n" * 99, mtime=0)[:-9], "Cannot read"),
    ],
)
def test_a_broken_or_ambiguous_file_is_refused_with_the_place_and_the_cause(tmp_path, name, content, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, name, content)


def test_a_row_that_mentions_a_field_is_no_header_and_a_cell_may_hold_a_chat(tmp_path):
    rows = ["first", "Question; why is the sky blue?", "last"]
    assert read(tmp_path, "a.csv", "\n".join(["prompt", *rows])) == rows
    assert read(tmp_path, "a.tsv", f"id\tmessages\n1\t{json.dumps(CHAT)}") == [CHAT]


def test_what_is_cut_or_left_out_is_counted(tmp_path):
    records, notes = [{"prompt": "x" * (MAX_PROMPT + 9)}, {"body": {"messages": CHAT, "tools": [{"name": "a"}]}}], []
    (tmp_path / "a.json").write_text(json.dumps(records))
    assert list(read_prompts(tmp_path / "a.json", on_note=notes.append)) == ["x" * MAX_PROMPT, CHAT]
    assert [note[:18] for note in notes] == ["1 requests have ov", "1 requests have to"]


def test_a_long_array_streams(tmp_path):
    (tmp_path / "a.json").write_text(json.dumps([{"prompt": f"{number:0400}"} for number in range(10_000)], indent=1))
    tracemalloc.start()
    numbers = sum(map(int, read_prompts(tmp_path / "a.json")))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert numbers == sum(range(10_000)) and peak < (tmp_path / "a.json").stat().st_size / 4
