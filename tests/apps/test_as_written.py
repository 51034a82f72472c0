"""Prompts as people write them: under a template's header, and with a memory, a repository map, a clock or a limit."""

import copy
import datetime
import json
import random
from dataclasses import replace
from functools import cache
from pathlib import Path

import pytest

from latentwatch.apps import AppIndex, Match, Newcomers, find_apps
from latentwatch.apps.runs import marks_of, phrases
from latentwatch.baseline.fitting import build_baseline
from latentwatch.monitor import Monitor
from latentwatch.observation.conversation import ConversationHints
from latentwatch.observation.marks import PromptMarker
from latentwatch.settings import MonitorSettings
from tests.support.models import tokenizer
from tests.support.platform import PASSAGES, SYSTEM, WORDS, passage, read
from tests.support.synthetic import events_of, traffic

CASES = Path(__file__).parents[1] / "fixtures" / "apps"
HEADER = (
    "You are Pebble, a language model made by a small lab. Your knowledge ends in the spring of last year. "
    "Think before every answer that you give. Refuse whatever would harm somebody. Write in the user's language."
)
LIMIT = "You answer for a bicycle shop. Today is {}. Refund at most {} euros without asking. Never invent an order."


@cache
def reader(template):
    styled = copy.copy(tokenizer())
    if template == "same-turn":
        styled.chat_template = reader("plain")[0].chat_template.replace("\n", "\n{{ loop.first * header }}", 1)
        styled.chat_template = f"{{% set header = {HEADER + ' '!r} %}}{styled.chat_template}"
    elif template == "folded":  # as Gemma's: the system prompt opens the user's first turn
        styled.chat_template = (
            "{% for m in messages[1:] %}<|im_start|>{{ m.role }}\n{{ loop.first * (messages[0].content + ' ') }}"
            "{{ m.content }}<|im_end|>\n{% endfor %}<|im_start|>assistant\n"
        )
    else:
        styled.chat_template = (CASES / f"{template}.jinja").read_text()
    return styled, PromptMarker(styled)


def sent(chats, template="plain"):
    (styled, marker), hints, found = reader(template), ConversationHints(), []
    for messages in chats:
        tokens = styled.encode(styled.apply_chat_template(messages, tokenize=False), add_special_tokens=False)
        found.append(read(marker, tokens, conversation=hints.hint(tokens, marker.turns(tokens))))
    return found


def case(name, template="plain"):
    lines = (CASES / f"apps-{name}.jsonl").read_text().splitlines()
    return sent([json.loads(line)["messages"] for line in lines], template)


def chat(system, *turns):
    roles = ["system", *["user", "assistant"] * len(turns)]
    return [{"role": role, "content": text} for role, text in zip(roles, (system, *turns), strict=False) if text]


def asked(systems, template="plain", seed=0):
    rng = random.Random(seed)
    return sent([chat(system, " ".join(rng.choices(WORDS, k=7)) + "?") for system in systems], template)


def old_tap(requests):
    return [request._replace(template=(), numbers=()) for request in requests]


def labels(learned, later):
    """What a monitor that has learned some requests reports of the later ones, whose states are as before."""

    def observed(requests, seed):
        pairs = zip(traffic(len(requests), seed), requests, strict=True)
        return [replace(seen, **request._replace(conversation=0)._asdict()) for seen, request in pairs]

    healthy = observed(learned * -(-200 // len(learned)), 0)
    monitor = Monitor(MonitorSettings(profile_interval=0), [build_baseline(lambda: healthy)])
    return [event.label for event in events_of(monitor, observed(later, 1)) if event.level == "notice"]


@pytest.mark.parametrize("tap", [list, old_tap])
def test_users_memories_are_one_app_that_holds_none_of_them(tap):
    requests = tap(case("memory"))
    (app,) = find_apps(requests)
    assert set(map(AppIndex([app]).match, requests)) == {Match(app.id)} and not app.sentences
    assert all(phrases(marks_of(app.runs)) <= set(request.marks) for request in requests)


@pytest.mark.parametrize(
    "layout",
    ["{fixed}\n## Memory\n{own}", "Memories:\n{own}\n\n{fixed}", "{fixed}\nThis is a map of the repository:\n{files}"],
)
def test_heavy_users_are_no_apps_and_a_new_user_is_no_edit(layout):
    def system(user):
        rng = random.Random(user)
        files = "\n".join("src/{}/{}_{}.py".format(*rng.choices(WORDS, k=3)) for _ in range(8 + user))
        own = "\n".join(passage(rng) for _ in range(1 + user // 50))
        return layout.format(fixed=SYSTEM["chat"], own=own, files=f"README.md\n{files}")

    (app,) = find_apps(asked(map(system, [0, 1, 2, 3, 4, 5] * 22 + [6, 7, 8])))
    assert set(map(AppIndex([app]).match, asked(map(system, [20, 60, 110])))) == {Match(app.id)}


def test_apps_under_one_preamble_stay_apart():
    systems = [f"{SYSTEM['chat']}\n{own} {more}" for own, more in zip(PASSAGES[:7], PASSAGES[7:], strict=False)]
    assert len(find_apps(asked(systems * 20))) == 7


@pytest.mark.parametrize(("template", "tap"), [("long-header", list), ("long-header", old_tap), ("same-turn", list)])
def test_a_templates_header_makes_no_app_an_edit_of_another(template, tap):
    shop = case("shop", template)
    index = AppIndex(find_apps(old_tap(shop)))
    assert [app.id for app in find_apps(shop)] == [index.apps[0].id], "both taps give one id"
    assert set(map(index.match, tap(shop))) == {Match(index.apps[0].id)}
    assert set(map(index.match, tap(case("new", template)))) == {Match("")}
    edited = "You answer questions for a bicycle shop. Never invent an order number. Quote all prices in pounds."
    assert index.match(*tap(asked([edited], template))) == Match(index.apps[0].id, True)


def test_two_new_apps_under_a_header_are_two_newcomers():
    index, requests = AppIndex([]), asked([SYSTEM["chat"], SYSTEM["agent"]] * 8, "same-turn")
    newcomers = Newcomers(index)
    assert len({newcomers.add(request, Match("")) for request in requests[2:]}) == 2


@pytest.mark.parametrize(("template", "known"), [("long-header", "shop"), ("no-system-role", "plain")])
def test_a_new_app_is_reported_as_one(template, known):
    learned = case(known, template)
    assert labels(learned, learned + case("new", template)) == ["new app"]


def test_a_popular_passage_is_no_new_app_where_the_baseline_had_such():
    def retrieving(seed):
        return asked(random.Random(seed).choices(PASSAGES, range(40, 80), k=300), "no-system-role", seed)

    assert labels(retrieving(0), retrieving(1)) == []


def test_a_clock_does_not_split_a_conversation():
    requests = case("one-chat-with-clock")
    assert len({request.conversation for request in requests}) == 1 and find_apps(requests) == []


@pytest.mark.parametrize("template", ["plain", "long-header", "folded"])
def test_growing_memories_neither_split_conversations_nor_join_them(template):
    rng, turns, chats = random.Random(0), [[passage(random.Random(user))] for user in range(5)], []
    for _ in range(6):
        for own in turns:
            chats.append(chat(f"{SYSTEM['chat']}\n{passage(rng)}", *own))
            own += [passage(rng), "Yes, please go on."]
    hints = [request.conversation for request in sent(chats, template)]
    assert hints == hints[:5] * 6 and len(set(hints)) == 5


def test_requests_that_differ_only_in_their_system_prompts_or_numbers_are_no_conversation():
    chats = [chat(text, "Sum it up, please.") for text in PASSAGES] + [chat("", f"What is {n} + 7?") for n in range(20)]
    assert len({request.conversation for request in sent(chats)}) == len(chats)


@pytest.mark.parametrize("template", ["plain", "long-header", "no-system-role"])
def test_a_changed_number_is_an_edit_that_can_be_accepted(template):
    def shop(limit, count=1):
        return asked([LIMIT.format("2026-03-02", limit)] * count, template, seed=count)

    index = AppIndex(find_apps(shop(50, 20)))
    same, edited, newcomers = Match(index.apps[0].id), Match(index.apps[0].id, True), Newcomers(index)
    assert [index.match(*shop(limit)) for limit in (50, 500, 60, "50.5")] == [same, edited, edited, edited]
    assert index.match(*old_tap(shop(500))) == AppIndex(find_apps(old_tap(shop(50, 20)))).match(*shop(500)) == same
    (newcomer,) = {newcomers.add(request, edited) for request in shop(500, 8)}
    accepted = AppIndex([*index.apps, newcomer.app()])
    assert [accepted.match(*shop(limit)) for limit in (50, 500, 60)] == [same, same, edited]


def test_a_changed_number_gives_one_notice():
    before, after = (asked([LIMIT.format("Monday", limit)] * 30) for limit in (50, 80))
    assert labels(before, before + after) == ["prompt edited"]


@pytest.mark.parametrize(
    "form",
    [
        *("%Y-%m-%d", "%Y-%m-%dT%H:%M:%S+01:00", "%d.%m.%Y", "%m/%d/%y, %I:%M %p", "%Y%m%d", "%s", "week %W, day %j"),
        *("%A, %B %-d, %Y", "%a %b %e %H:%M:%S UTC %Y", "%-d %B", "%B %-d at %-I %p", "the %-dth of %B %Y", "%B %Y"),
        *("%-d marzo %Y", "%Y\u5e74%-m\u6708%-d\u65e5", "%d-%b-%Y", "%Y-%m"),
    ],
)
def test_a_date_in_any_form_leaves_the_numbers_as_they_are(form):
    moments = [datetime.datetime(2026, 1, 1) + datetime.timedelta(hours=437.3 * step) for step in range(30)]
    numbers = {request.numbers for request in asked(LIMIT.format(f"{moment:{form}}", 50) for moment in moments)}
    assert numbers == {asked([LIMIT.format("Monday", 50)])[0].numbers} != {()}


def test_a_long_number_has_one_check():
    assert len(sent([chat("", "My card is 4000 1234 5678 9010, if that helps.")])[0].numbers) == 1
