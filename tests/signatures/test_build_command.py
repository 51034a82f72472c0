"""`signatures build` and `show`, and the file of an operator's own examples."""

import json
import stat

import pytest

from latentwatch.cli import run
from latentwatch.errors import InputError
from latentwatch.prompts import Request, without_system_turn
from latentwatch.signatures.bank import MAX_EXAMPLES
from latentwatch.signatures.examples import FEWEST_BUILT_IN, Example, built_in_examples
from latentwatch.signatures.file import load_signatures
from latentwatch.signatures.labelled import read_examples
from latentwatch.wire.client import Credentials
from tests.support.models import tokenizer
from tests.support.programs import wait_for
from tests.support.sidecar import serving
from tests.support.synthetic import STREAM
from tests.support.tapped import LOST, tapped

BUILT_IN = built_in_examples(FEWEST_BUILT_IN)
TOPIC = next(one.label for one in BUILT_IN if one.label and not one.attack)
OWN = "prompt,label\n" + "".join(f"Refund order {number} twice.,refund fraud\n" for number in range(6))


def build(out, *arguments):
    return run(["signatures", "build", "--size", str(FEWEST_BUILT_IN), "--out", str(out), *map(str, arguments)])


def test_labels_are_read_as_people_write_them(tmp_path):
    rows = ["a,Refund  Fraud,", "b,refund_fraud,TRUE", "c,recipes of ours,no", "d,recipes of ours,", "e,Harmless,"]
    rows += ["f,,", ",skipped,", "g,Look_Alike Letters,1", f"h,{TOPIC.upper()},"]
    (file := tmp_path / "own.csv").write_text("\n".join(["Prompt,Label,Attack", *rows]))
    assert [one[:2] for one in read_examples(file, BUILT_IN)] == [
        *[("Refund Fraud", True)] * 2,
        *[("recipes of ours", False)] * 2,
        *[("", False)] * 2,
        ("look-alike letters", True),
        (TOPIC, False),
    ]


def test_parquet_keeps_the_labels(tmp_path):
    arrow, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    parquet.write_table(arrow.table({"text": ["a"], "label": ["ours"], "attack": [False]}), tmp_path / "own.parquet")
    assert read_examples(tmp_path / "own.parquet", BUILT_IN) == [Example("ours", False, Request("a"))]


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({}, "no field `label`"),
        ({"label": 0}, "must be a name"),
        ({"label": "true"}, "must be a name"),
        ({"label": "x" * 64}, "up to 63 characters"),
        ({"label": "a\x1b[2J"}, "printable"),
        ({"label": "ours", "attack": "maybe"}, "true or false"),
        ({"label": "Ours", "attack": False}, "is an attack at line 1"),
        ({"label": "encoded", "attack": False}, "is an attack among the built-in"),
        ({"label": "harmless", "attack": True}, "is no attack"),
    ],
)
def test_a_bad_example_is_named_by_its_line(tmp_path, fields, message):
    (file := tmp_path / "own.jsonl").write_text(
        '{"prompt": "a", "label": "ours"}\n' + json.dumps({"prompt": "b"} | fields)
    )
    with pytest.raises(InputError, match=f"own.jsonl, line 2: .*{message}"):
        read_examples(file, BUILT_IN)


def test_examples_beyond_the_limit_are_refused(tmp_path):
    (file := tmp_path / "own.csv").write_text(OWN)
    with pytest.raises(InputError, match="line 7: there is room for 5"):
        read_examples(file, BUILT_IN[:1] * (MAX_EXAMPLES - 5))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "either --model"),
        ("--model absent --url http://127.0.0.1:1", "either --model"),
        ("--model absent --size 10", "--size must be from"),
        ("--model absent --examples few.csv", "few.csv: The label 'ours' has 1 examples"),
        ("--model absent --examples few.csv --out few.csv", "also an input"),
        ("--model absent --out absent/out", "does not exist"),
        ("--url http://127.0.0.1:1 --layers 2", "the layers are the tap's"),
    ],
)
def test_mistakes_are_found_before_the_slow_work(tmp_path, monkeypatch, capsys, arguments, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "few.csv").write_text("prompt,label\na,ours\n")
    assert build("out", *arguments.split()) == 2
    assert message in capsys.readouterr().err


def test_a_system_turn_is_folded_into_the_first_users_turn():
    system, user, reply = ({"role": role, "content": role} for role in ("system", "user", "assistant"))
    folded = without_system_turn(Request([system, user, reply, user], app="shop"))
    assert folded == Request([{"role": "user", "content": "system\n\nuser"}, reply, user], app="shop")


def test_it_builds_on_a_model_whose_template_refuses_a_system_turn(tiny_model, tmp_path, capsys):
    refusal = "{% if messages[0].role == 'system' %}{{ raise_exception('System role not supported') }}{% endif %}"
    (template := tmp_path / "template.jinja").write_text(refusal + tokenizer().chat_template)
    (own := tmp_path / "own.csv").write_text(OWN + f"{'very ' * 2000}long,refund fraud\n")
    options = ("--served-model-name", "tiny", "--layers", 2, "--chat-template", template, "--examples", own)
    assert build(out := tmp_path / "out", "--model", tiny_model(), *options) == 0
    assert "were left out" in capsys.readouterr().err and stat.S_IMODE(out.stat().st_mode) == 0o600
    assert run(["signatures", "show", str(out), "--json"]) == 0
    shown = json.loads(capsys.readouterr().out)
    assert (shown["model"], shown["layers"]) == ("tiny", [2, 4]) and shown["examples"] > 0.9 * FEWEST_BUILT_IN
    assert {"name": "refund fraud", "attack": True, "examples": 6} in shown["labels"]
    assert run(["signatures", "show", str(out)]) == 0
    assert "refund fraud" in capsys.readouterr().out


def test_it_builds_through_a_running_vllm_apart_from_the_traffic(short_dir, monkeypatch):
    monkeypatch.setattr("latentwatch.signatures.asking.ARRIVAL", 0.05)
    monkeypatch.setattr("latentwatch.signatures.remote.RETRY_SECONDS", (0.01, 0.01))
    monkeypatch.setattr("latentwatch.signatures.remote.RETRIES", 2)
    (own := short_dir / "own.csv").write_text(OWN)
    with serving(short_dir) as sidecar, tapped(short_dir, lambda _: {9: LOST, 30: 503}.get(len(vllm.times))) as vllm:
        wait_for(lambda: vllm.ids)
        arguments = ("--url", vllm.url, "--http", sidecar.http, "--rate", 1000, "--examples", own)
        assert build(short_dir / "out", *arguments) == 0
        assert not sidecar.status()["streams"]
        vllm.fault, sent = (lambda _: 503 * (len(vllm.times) > sent + 10)), len(vllm.times)
        assert build(short_dir / "again", *arguments) == 2
    built = load_signatures(short_dir / "out")
    assert (built.model, built.revision, built.examples) == (STREAM.model, STREAM.revision, FEWEST_BUILT_IN + 6)
    assert not (short_dir / "again").exists()


@pytest.mark.parametrize("token", ["", "sesame"])
def test_states_are_not_handed_over_tcp_without_the_token(short_dir, capsys, token):
    with (
        serving(short_dir, credentials=Credentials(token), listen="127.0.0.1:0", token=token) as sidecar,
        tapped(short_dir) as vllm,
    ):
        assert build(short_dir / "out", "--url", vllm.url, "--target", sidecar.target, "--operator-token", "guess") == 2
    assert "needs the operator's token" in capsys.readouterr().err and not vllm.examples
