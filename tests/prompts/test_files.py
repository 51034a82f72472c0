"""Encodings, workbooks and large JSON."""

import json
import tracemalloc
import zipfile
from datetime import datetime

import openpyxl
import pyarrow.parquet
import pytest

from latentwatch.errors import InputError
from latentwatch.prompts import json_records, workbook
from latentwatch.prompts.reader import PromptFile, read_prompts

NOON = 1767614400
TEXTS = {
    "shift_jis": "日曜日は何時に開きますか",
    "cp1251": "Когда вы открываетесь?",
    "cp1252": "Wie spät öffnet die Bücherei?",
    "gbk": "你们星期天几点开门",
}


@pytest.mark.parametrize("plain_lines", [0, 3000])
@pytest.mark.parametrize("encoding", TEXTS)
def test_another_encoding_must_be_named(tmp_path, encoding, plain_lines):
    lines = ["When do you open on Sundays, and for how long?"] * plain_lines + [TEXTS[encoding]]
    (path := tmp_path / "a.txt").write_text("\n".join(lines), encoding)
    with pytest.raises(InputError, match=rf"line {len(lines)}: not valid utf-8; .* --encoding"):
        list(read_prompts(path))
    assert list(PromptFile(path, encoding=encoding).prompts()) == lines


def test_a_named_encoding_overrides_and_must_fit(tmp_path):
    (path := tmp_path / "a.txt").write_bytes(b"Tea\nCaf\x82\n")
    assert list(PromptFile(path, encoding="cp850").prompts()) == ["Tea", "Café"]
    with pytest.raises(InputError, match=r"line 2: not valid utf-8; .* --encoding"):
        list(PromptFile(path, encoding="utf-8").prompts())


def save_workbook(path, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


def test_a_workbook_is_read_from_its_one_sheet_with_prompts(tmp_path):
    rows = [["Prompts"], [], [None, "Prompt", "Time"], [None, "a_x000D_\nb", datetime(2026, 1, 5, 12)], [], [None, 42]]
    path = save_workbook(tmp_path / "any name", Notes=[["Read me first."]], Data=rows)
    assert [(one.prompt, one.time) for one in PromptFile(path).requests()] == [("a\nb", NOON), ("42", None)]


def test_of_several_sheets_one_must_be_named(tmp_path):
    path = save_workbook(tmp_path / "a.xlsx", May=[["prompt"], ["a"]], June=[["prompt"], ["b"]])
    with pytest.raises(InputError, match="--sheet May or --sheet June"):
        list(read_prompts(path))
    assert list(PromptFile(path, sheet="June").prompts()) == ["b"]
    with pytest.raises(InputError, match=r"no such sheet.*'May'"):
        list(PromptFile(path, sheet="July").prompts())


def test_what_is_no_workbook_or_too_large_is_refused(tmp_path, monkeypatch):
    whole = save_workbook(tmp_path / "a.xlsx", May=[["prompt"], ["a"]]).read_bytes()
    (tmp_path / "cut.xlsx").write_bytes(whole[:-99])
    (tmp_path / "old.xls").write_bytes(b"\xd0\xcf\x11\xe0\0")
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("a.txt", "a")
    monkeypatch.setattr(workbook, "MAX_UNPACKED", 99)
    causes = {"cut.xlsx": "as a workbook", "old.xls": "old .xls", "a.zip": "unpack it", "a.xlsx": "limit of 99"}
    for name, cause in causes.items():
        with pytest.raises(InputError, match=cause):
            list(read_prompts(tmp_path / name))


def test_parquet_gives_wrapped_requests_and_times_in_nanoseconds(tmp_path):
    times = pyarrow.array([NOON * 10**9 + 1], pyarrow.timestamp("ns", "Asia/Tokyo"))
    call = pyarrow.array([[("prompt", "a")]], pyarrow.map_(pyarrow.string(), pyarrow.string()))
    pyarrow.parquet.write_table(pyarrow.table({"call": call, "time": times, "image": [b"\0"]}), tmp_path / "a")
    assert [(one.prompt, one.time) for one in PromptFile(tmp_path / "a").requests()] == [("a", NOON)]


@pytest.mark.parametrize("around", [lambda items: items, lambda items: {"page": {"calls": items}, "more": False}])
def test_a_list_on_one_long_line_streams(tmp_path, around):
    items = [{"messages": [{"role": "user", "content": f"{n:04000}"}], "cost": float("nan")} for n in range(2500)]
    (path := tmp_path / "a.json").write_text(json.dumps(around(items)))
    tracemalloc.start()
    numbers = [int(chat[0]["content"][-4:]) for chat in read_prompts(path)]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert numbers == list(range(2500)) and peak < path.stat().st_size / 4


@pytest.mark.parametrize(
    "around",
    [
        lambda spans: {"resourceSpans": [{"resource": {"app": "desk"}, "scopeSpans": [{"spans": spans}]}]},
        lambda spans: {"data": [{"traceID": "t", "resource": {"app": "desk"}, "spans": spans}]},
    ],
)
def test_the_spans_of_one_resource_or_trace_stream(tmp_path, around):
    prompts = ({"key": "gen_ai.prompt", "value": {"stringValue": f"{n:08000}"}} for n in range(1000))
    (path := tmp_path / "a.json").write_text(
        json.dumps(around([{"spanId": "a", "attributes": [one]} for one in prompts]))
    )
    tracemalloc.start()
    read = [(int(one.prompt[-4:]), one.app) for one in PromptFile(path, app_field="resource.app").requests()]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert read == [(number, "desk") for number in range(1000)] and peak < path.stat().st_size / 4


def test_streamed_json_keeps_odd_text_and_refuses_odd_sizes(tmp_path, monkeypatch):
    (path := tmp_path / "a.json").write_text(
        json.dumps([{"prompt": '\ude00 "a": NaN, b', "x": float("inf")}], indent=1)
    )
    assert list(read_prompts(path)) == ['? "a": NaN, b']
    monkeypatch.setattr(json_records, "MAX_LINE", 10_000)
    for content, cause in {
        f"[\n{'1' * 9000}]": "line 2: broken JSON",
        f'[\n"{"a" * 99_999}"]': "of over 10000",
    }.items():
        path.write_text(content)
        with pytest.raises(InputError, match=cause):
            list(read_prompts(path))
