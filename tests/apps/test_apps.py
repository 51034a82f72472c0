import datetime
from collections import Counter
from functools import cache, partial
from itertools import count

import pytest
from pydantic import TypeAdapter

from benchmarks.detection.shapes import SHAPES
from latentwatch.apps import MAX_APPS, App, AppIndex, Match, Newcomers, find_apps
from latentwatch.apps.newcomers import MAX_NEWCOMERS
from latentwatch.observation.marks import CUT
from tests.support.platform import NAMES, PASSAGES, SYSTEM, TOOLS, Platform, Seen, passage

TEMPLATES = ["own", "qwen", "llama", "mistral"]
KNOWN = [app for app in SYSTEM if app != "lawyer"]
ADDED = " Mention our spring sale whenever it is relevant."


def changed(system, change):
    *before, chosen, last = system.split(". ")
    return ". ".join([*before, *change(chosen), last])


EDITS = {
    "appended": lambda system: system + ADDED,
    "inserted": partial(changed, change=lambda sentence: [ADDED.strip(" ."), sentence]),
    "removed": partial(changed, change=lambda sentence: []),
    "reworded": partial(changed, change=lambda sentence: [sentence.replace(" ", " really ", 1)]),
}


@cache
def learned(style):
    """The index of a baseline, and each app's id in it."""
    platform = Platform(style)
    requests = {app: platform.requests(app, 120 if app == "rag" else 50) for app in KNOWN}
    index = AppIndex(find_apps([request for each in requests.values() for request in each]))
    return index, {app: index.match(each[0]).app for app, each in requests.items()}


def matches(index, requests):
    return set(map(index.match, requests))


def follow(index, requests):
    newcomers = Newcomers(index)
    return [newcomers.add(request, index.match(request)) for request in requests]


@pytest.mark.parametrize("style", [*TEMPLATES, "none"])
def test_later_requests_get_their_apps_on_another_day_and_under_attack(style):
    (index, ids), later = learned(style), Platform(style, seed=1)
    later.day += datetime.timedelta(200)
    assert len(set(ids.values()) - {""}) == len(index.apps) == len(KNOWN)
    assert index.apps[0].id == ids["rag"], "the largest comes first"
    for app in KNOWN:
        attacks = [later.request(app, shape=lambda text, s=s: s(text, later.rng, PASSAGES)) for s in SHAPES.values()]
        assert matches(index, later.requests(app, 12) + attacks) == {Match(ids[app])}, app


@pytest.mark.parametrize("edit", EDITS)
@pytest.mark.parametrize("style", TEMPLATES)
def test_an_edited_prompt_is_the_same_app_edited(style, edit):
    (index, ids), later = learned(style), Platform(style, seed=2)
    for app in ("rag", "chat", "agent", "dated", "shop", "other shop", "router"):
        assert matches(index, later.requests(app, 3, edit=EDITS[edit])) == {Match(ids[app], True)}, app


@pytest.mark.parametrize("style", ["qwen", "llama", "mistral"])
def test_a_changed_tool_list_is_an_edit(style):
    (index, ids), later = learned(style), Platform(style, seed=3)
    taxis = {"name": "taxis", "description": "Orders a taxi to an address"}
    at_the_end = [] if style == "llama" else [[*TOOLS, taxis]]  # there it would be the beginning of the user's text
    for tools in (TOOLS[:2], [TOOLS[0], taxis, *TOOLS[1:]], *at_the_end):
        assert matches(index, later.requests("agent", 4, tools=tools)) == {Match(ids["agent"], True)}


@pytest.mark.parametrize("style", TEMPLATES)
def test_a_new_app_in_the_house_style_and_two_edits_are_three_newcomers(style):
    (index, ids), later = learned(style), Platform(style, seed=4)
    kinds = [("lawyer", str), ("chat", EDITS["appended"]), ("chat", EDITS["removed"])]
    found = follow(index, [later.request(app, edit) for _ in range(8) for app, edit in kinds])
    assert found == found[:3] * 8 and len({one.key for one in found}) == 3
    assert [(one.edit_of, one.conversations) for one in found[:3]] == [("", 8), (ids["chat"], 8), (ids["chat"], 8)]
    accepted = AppIndex([*index.apps, *(one.app() for one in found[:3])])
    for (app, edit), newcomer in zip(kinds, found, strict=False):
        assert matches(accepted, later.requests(app, 10, edit=edit)) == {Match(newcomer.app().id)}
    assert [accepted.match(later.request(app)) for app in KNOWN] == [Match(ids[app]) for app in KNOWN]


@pytest.mark.parametrize("style", ["own", "mistral", "none"])
@pytest.mark.parametrize("app", ["rag", "agent", "dated", "router", "plain"])
def test_any_kind_of_app_is_one_newcomer_from_its_second_request(style, app):
    platform = Platform(style, seed=5)
    index = AppIndex(find_apps(platform.requests("cook", 30)))
    (newcomer,) = set(follow(index, platform.requests(app, 9))[1:])
    assert matches(AppIndex([*index.apps, newcomer.app()]), platform.requests(app, 20)) == {Match(newcomer.app().id)}


def test_one_user_and_then_many_are_one_newcomer():
    platform = Platform()
    platform.names = ["Gus Brandt"]
    index = AppIndex(find_apps(platform.requests("dated", 30)))
    platform.names = NAMES
    (newcomer,) = set(follow(index, platform.requests("dated", 12)))
    assert matches(AppIndex([*index.apps, newcomer.app()]), platform.requests("dated", 20)) == {
        (newcomer.edit_of, False)
    }


def test_a_heavy_user_is_no_app():
    platform = Platform()
    platform.names = NAMES[:2] * 15 + NAMES
    assert len(find_apps(platform.requests("dated", 200))) == 1


def test_the_remains_of_many_small_apps_do_not_take_in_new_ones():
    platform = Platform()
    small = [request for app in ("rag", "chat", "agent", "shop") for request in platform.requests(app, 10)]
    index = AppIndex(find_apps(small + platform.requests("plain", 40)))
    assert len(index.apps) == 1 and index.match(platform.request("cook")) == Match("")


def test_a_flood_that_cuts_a_long_system_prompt_short_is_no_edit():
    platform = Platform()
    manual = " ".join(passage(platform.rng) for _ in range(90))
    long = partial(platform.request, "shop", edit=lambda system: f"{system} {manual}")
    usual, flooded = [long() for _ in range(20)], long(shape=lambda text: manual[::-1])
    assert CUT not in usual[0].marks and CUT in flooded.marks
    index = AppIndex(find_apps(usual))
    assert index.match(flooded) == index.match(usual[0]) == Match(index.apps[0].id)
    assert index.match(platform.request("shop", lambda system: f"{system}{ADDED} {manual}", lambda _: manual)).edited


def test_ids_follow_from_the_text_and_outlast_an_edit():
    (index, ids), other = learned("own"), Platform(seed=6)
    requests = other.requests("rag", 40) + other.requests("chat", 30, edit=EDITS["appended"])
    assert [app.id in ids.values() for app in find_apps(requests)] == [True, False]
    assert [app.id for app in find_apps(requests, index.apps)] == [ids["rag"], ids["chat"]]
    assert TypeAdapter(list[App]).validate_json(TypeAdapter(list[App]).dump_json(list(index.apps))) == list(index.apps)


def test_a_name_wins_and_its_edits_are_seen():
    platform = Platform()
    requests = [request for name in ("north", "south", "") for request in platform.requests("shop", 20, name=name)]
    index = AppIndex(find_apps([*requests, *[Seen(())] * 30, *[Seen((), "old tap")] * 20]))
    assert sorted(app.id for app in index.apps if app.named) == ["north", "old tap", "south"] and len(index.apps) == 4
    assert index.match(platform.request("shop", name="south")) == Match("south")
    assert index.match(platform.request("shop", EDITS["appended"], name="south")) == Match("south", True)
    assert index.match(platform.request("shop", name="west")) == index.match(Seen(())) == Match("")
    assert follow(index, [Seen(()), platform.request("shop")]) == [None, None]


def test_apps_are_bounded_and_hold_nothing_of_one_conversation():
    assert len(find_apps([Seen((), f"name {number % 100}") for number in range(2000)])) == MAX_APPS
    alone = [request._replace(conversation=1) for request in Platform().requests("chat", 30)]
    assert find_apps(alone) == []
    assert [(one.conversations, one.app().runs) for one in set(follow(AppIndex([]), alone))] == [(1, ())]


def test_floods_of_names_and_prompts_are_bounded_and_spare_a_real_newcomer():
    platform, numbers = Platform(), count(1)
    newcomers, real = Newcomers(AppIndex([])), Counter()
    for _ in range(8):
        real[newcomers.add(platform.request("chat"), Match(""))] += 1
        for number in (next(numbers) for _ in range(MAX_NEWCOMERS // 4)):
            for hostile in [Seen((number * 8, 44, number * 8 + 2**20)), *[Seen((), f"name {number}")] * 2]:
                newcomers.add(hostile, Match(""))
    assert list(real.values()) == [8]
    assert len(newcomers._texts) <= len(newcomers._seen) == MAX_NEWCOMERS
