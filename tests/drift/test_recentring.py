"""An edited system prompt is one notice, and hides nothing."""

import base64
import random
from dataclasses import replace

import numpy as np
import pytest

from latentwatch.apps.routing.recentring import USUAL_VARIANCE, Damping
from latentwatch.baseline.fitting import build_baseline
from latentwatch.demo.prompts import shop_prompts
from latentwatch.engines.embedded import EmbeddedEngine
from latentwatch.engines.loading import load_model
from latentwatch.monitor import Monitor
from tests.support.models import CHAT_MODEL
from tests.support.synthetic import events_of

SYSTEM = "You answer the customers of an online shop. Help them with their orders, delivery and returns. "


def spread(count, seed, *variances):
    """Noise in 400 directions, of which the first have these variances."""
    scales = np.sqrt([*variances, *[0.05] * (400 - len(variances))])
    return (np.random.default_rng(seed).standard_normal((count, 400)) * scales).astype(np.float32)


def test_only_wide_directions_are_damped():
    damped = Damping.fit(spread(96, 0, 9, 4) + 7).apply(spread(2000, 1, 9, 4)).var(axis=0)
    assert USUAL_VARIANCE < damped[:2].min() <= damped[:2].max() < 1 and damped[2:].mean() == pytest.approx(0.05, 0.1)


def test_outliers_are_not_damped_even_when_they_come_first():
    points, attack = spread(32, 0, 4), np.eye(400, dtype=np.float32)[-1] * 12
    points[:8] += attack
    assert Damping.fit(points).apply(attack) == pytest.approx(attack, abs=0.2)


def test_points_that_are_all_the_same_damp_nothing():
    assert np.array_equal(Damping.fit(np.ones((16, 400), np.float32)).apply(point := spread(1, 0)), point)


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
    assert kinds.count("prompt") == 8 and len(kinds) <= 10

    encoded = observed(edit, [base64.b64encode(text.encode()).decode() for text in texts[:10]])
    after[:60:6] = [replace(seen, request_id="encoded") for seen in encoded]
    (attack,) = (event for event in raised(after[:90]) if event.kind == "traffic")
    assert set(attack.explanation.request_ids) == {"encoded"}
