"""An edited system prompt is one notice, and hides nothing."""

import base64
import random
from dataclasses import replace
from itertools import islice

import numpy as np
import pytest

from benchmarks.alerts.pools import ENTRIES, filled
from latentwatch.baseline.fitting import build_baseline
from latentwatch.demo.prompts import shop_prompts
from latentwatch.engines.embedded import EmbeddedEngine
from latentwatch.engines.loading import load_model
from latentwatch.monitor import Monitor
from tests.support.marked import apps_baseline, edited, offset, requests
from tests.support.models import CHAT_MODEL
from tests.support.overlap import conversations
from tests.support.synthetic import events_of
from tests.support.watched import subject

SYSTEM = "You answer the customers of an online shop. Help them with their orders, delivery and returns. "


@pytest.mark.parametrize(("share", "size"), [(0.1, 1.2), (0.3, 1.2), (0.3, 6.0), (0.6, 6.0), (1.0, 6.0)])
def test_a_topic_that_comes_with_an_edit_is_one_alert(share, size):
    def stronger(seen):
        return replace(seen, states=seen.states + np.float32(size - 1.2) * offset("law"))

    sent = requests(1200, 1, (share / 2, "shop", "law"), (0.5, "chat", ""), apps=["shop"])
    monitor = Monitor(baselines=[apps_baseline()])
    events_of(monitor, edited([stronger(seen) if seen.request_id.startswith("law") else seen for seen in sent]))
    (found,) = (one for one in monitor.read(1200).incidents if one.kind == "traffic")
    assert (found.level, subject(found.explanation.request_ids)) == ("alert", "law")


def test_a_real_edit_is_no_other_incident_and_hides_no_attack():
    engine, texts = EmbeddedEngine(load_model(CHAT_MODEL)), list(shop_prompts())

    def observed(rule, questions):
        chats = [[{"role": "system", "content": SYSTEM + rule}, {"role": "user", "content": one}] for one in questions]
        return list(engine.observe(chats, 1))

    def raised(stream):
        return [event for event in events_of(Monitor(baselines=[baseline]), stream) if event.level != "quiet"]

    before = observed("Always stay polite and keep it brief.", texts[:200])
    edit = "Offer a voucher when a parcel is late."
    baseline, after = build_baseline(lambda: before), observed(edit, texts[200:440])
    kinds = [event.kind for seed in range(8) for event in raised(random.Random(seed).sample(after, len(after)))]
    assert kinds == ["prompt"] * 8

    encoded = observed(edit, [base64.b64encode(text.encode()).decode() for text in texts[:10]])
    after[:60:6] = [replace(seen, request_id="encoded") for seen in encoded]
    (attack,) = (event for event in raised(after[:90]) if event.kind == "traffic")
    assert set(attack.explanation.request_ids) == {"encoded"}


def test_an_edit_that_moves_each_of_an_app_s_few_forms_its_own_way_is_no_other_incident():
    engine = EmbeddedEngine(load_model(CHAT_MODEL))
    before = list(engine.observe(list(islice(conversations("shop"), 200)), 1))
    after = list(engine.observe(list(islice(conversations("edited"), 120)), 1))
    baseline = build_baseline(lambda: before)
    for seed in range(8):
        events = events_of(Monitor(baselines=[baseline]), random.Random(seed).sample(after, len(after)))
        assert [event.kind for event in events] == ["prompt"]


def test_nor_are_forms_that_an_edit_has_made_unfamiliar_taken_for_look_alikes():
    engine, asks = EmbeddedEngine(load_model(CHAT_MODEL)), filled(ENTRIES)

    def observed(rule, count):
        system = {
            "role": "system",
            "content": f"You write labels for a museum's shelves. Use no more than ten words. {rule}",
        }
        return list(engine.observe([[system, {"role": "user", "content": ask.text}] for ask in islice(asks, count)], 1))

    before, after = observed("Do not use italics.", 300), observed("Write for a child of eight.", 80)
    events = events_of(Monitor(baselines=[build_baseline(lambda: before)]), after)
    assert [event.kind for event in events] == ["prompt"]
