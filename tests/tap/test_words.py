"""The words that the tap sends with LATENTWATCH_KEYWORDS, and that it sends none without."""

import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import grpc
import pytest
import torch

from latentwatch.observation import MAX_WORD_LENGTH, MAX_WORDS, Layout, Source, Stream
from latentwatch.tap.engine.worker import Attachment
from latentwatch.tap.sender import Sender
from latentwatch.tap.step import TappedRequest
from latentwatch.tap.words import WordReader, words_of
from latentwatch.v1 import monitor_pb2 as pb
from tests.support.models import chat_tokens, tokenizer
from tests.support.tap_engine import batch_of, make_tap
from tests.support.templates import styled_tokenizer

QUESTION = "Why do Walruses hum?"


def words_in(style, *turns):
    styled = styled_tokenizer(style)
    chat = [{"role": role, "content": text} for role, text in (("system", "You sell marmalade."), *turns)]
    text = styled.apply_chat_template(chat, add_generation_prompt=True, tokenize=False)
    return WordReader(styled).words(styled.encode(text, add_special_tokens=False))


@pytest.mark.parametrize("style", ["own", "qwen", "llama", "mistral"])
def test_only_the_latest_turn_is_read(style):
    earlier = ("user", "Hello there"), ("assistant", "Good morning")
    assert words_in(style, *earlier, ("user", QUESTION)) == ("do", "hum", "walruses", "why")
    assert words_in(style, *earlier, ("user", "4711")) == ()


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("Pay 30 to ann@example.org, card 4111-1111, by 3rd May!", "by card may pay to"),
        ("see https://example.org/a or /etc/hosts or example.org", "or see"),
        ("user_id getUser aGVsbGxvIHdvcmxk key=value x86 PostgreSQL iPhone", "iphone postgresql"),
        ("Don\u2019t 'quote' (cross-country) \uff21\uff22 \uff11\uff12", "ab country cross don't quote"),
        (f"{'a' * MAX_WORD_LENGTH} {'b' * (MAX_WORD_LENGTH + 1)} c", "a" * MAX_WORD_LENGTH),
        ("Größe, Привет! हिन्दी 데이터", "größe привет हिन्दी 데이터"),
        ("数据库2024很慢\u3002データベースが遅い", "データベース 很慢 据库 数据"),
        ("ฐานข้อมูลช้า", ""),
        ("red\x1b]\u202eevil\x00", "evil red"),
    ],
)
def test_what_counts_as_a_word(text, words):
    assert words_of(text) == tuple(words.split())


def test_of_a_long_text_the_end_is_read_and_no_part_of_a_word():
    many = [first + second for first in "abcdefghijklmnopqrst" for second in "abcdefghijklmnopqrstuvwxyz"]
    assert WordReader(tokenizer()).words(chat_tokens(" ".join(many))) == tuple(many[-MAX_WORDS:])
    for padding in range(375, 385):
        tokens = tokenizer().encode("antidisestablishment" + " so" * padding, add_special_tokens=False)
        assert set(WordReader(tokenizer()).words(tokens)) <= {"antidisestablishment", "so"}


def test_tokens_that_cannot_be_decoded_give_no_words():
    assert WordReader(tokenizer()).words([*chat_tokens(QUESTION), -1]) == ()


def attachment(monkeypatch, loaded, **variables):
    for name, value in variables.items():
        monkeypatch.setenv(f"LATENTWATCH_{name}", value)
    monkeypatch.setattr("latentwatch.tap.engine.model.load_tokenizer", lambda _: loaded)
    return Attachment(SimpleNamespace(vllm_config=None, load_model=id, compile_or_warm_up_model=id, shutdown=id))


def bytes_sent(folder, monkeypatch, **variables):
    """Gives the message in which one request leaves the tap."""
    received = []
    handler = grpc.unary_unary_rpc_method_handler(lambda data, _: received.append(data) or b"")
    service = grpc.method_handlers_generic_handler("latentwatch.v1.MonitorService", {"Observe": handler})
    server = grpc.server(ThreadPoolExecutor(1), [service])
    server.add_insecure_port(f"unix://{folder}/socket")
    server.start()
    attached = attachment(monkeypatch, tokenizer(), TARGET=f"unix://{folder}/socket", **variables)
    (tap, _), tokens = make_tap(attached._settings, Layout((1,), 4), health=attached.health), chat_tokens(QUESTION)
    tap.arrive({"a": "a"}, lambda name: TappedRequest(name, len(tokens), tokens, 1, frozenset()))
    tap.see_batch(batch_of(["a"], [0, 1], [0, 1], [False]))
    tap.see_logits(torch.zeros(1, 16), torch.ones(1, 4))
    tap.see_tokens(torch.tensor([[9]]), None)
    sender = Sender(attached._settings, attached.health, Stream("m"), Source(), tap, *attached._prompt_readers())
    deadline = time.monotonic() + 30
    while not received and time.monotonic() < deadline:
        time.sleep(0.05)
    sender.close()
    server.stop(None).wait()
    return received[0]


def test_words_are_in_the_bytes_sent_only_with_the_setting(short_dir, monkeypatch):
    off = bytes_sent(short_dir, monkeypatch)
    on = bytes_sent(short_dir, monkeypatch, KEYWORDS="1")
    fields_off, fields_on = (
        {field.name for field, _ in pb.ObserveRequest.FromString(sent).observations[0].ListFields()}
        for sent in (off, on)
    )
    textless = "stream layout source request_id time prompt_tokens modality conversation states entropies marks answer"
    assert fields_off == {*textless.split(), "template"} and fields_on == {*fields_off, "words"}
    assert b"alruses" in on and b"alruses" not in off


def test_without_a_tokenizer_the_tap_says_that_the_setting_is_ignored(monkeypatch):
    attached = attachment(monkeypatch, None, KEYWORDS="true")
    assert attached._prompt_readers()[1] is None and attached.health.mode == ("degraded", "bad_setting")
