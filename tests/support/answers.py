"""Made-up whole answers, for the monitor's logic. Real ones are in tests/e2e and the answers benchmark."""

import random
from dataclasses import replace
from functools import cache

from latentwatch.baseline.fitting import build_baseline
from latentwatch.observation import LateAnswer, Source
from latentwatch.observation.answer import Answer, Ending, Sampling
from tests.support.named_apps import platform

SOUND = Answer(120, Ending.STOP, Sampling(0.7), 1.5, 1.2, 1.0)
CUT = replace(SOUND, tokens=256, ending=Ending.LIMIT)
FAULTS = {
    "loop": replace(CUT, loop_tokens=200, repetition=1.0, late_entropy=0.1),
    "non-finite": replace(CUT, non_finite=224, loop_tokens=224),
    "empty": replace(SOUND, tokens=1),
    "improbable tokens": replace(SOUND, rarity=25.0),
    "sampler too greedy": replace(SOUND, greediness=7.0),
    "cut": CUT,
    "sampling settings": replace(SOUND, sampling=Sampling(0.1)),
}
USUAL_CUT = {"shop": 0.0, "help": 0.3, "extra": 0.6}


def answered(count, seed, fault=None, share=0.0, app=None, observations=None):
    """Requests of `shop` and `help`, of which only `help` is often cut. A fault's come from pod-b, and say so."""
    chance, found = random.Random(seed), []
    for index, seen in enumerate(observations or platform(count, seed)):
        is_struck = app in (None, seen.app) and chance.random() < share
        healthy = CUT if chance.random() < USUAL_CUT[seen.app] else SOUND
        fields = {"answer": FAULTS[fault], "source": Source("pod-b")} if is_struck else {"answer": healthy}
        found.append(replace(seen, request_id=f"{'struck' if is_struck else 'sound'}-{index}", **fields))
    return found


def as_sent(observations, lag=20):
    """As a tap sends them: an answer of more than 32 tokens comes `lag` requests after its observation."""
    samples, keys = [], random.Random(len(observations))
    for index, seen in enumerate(observations):
        if seen.answer.tokens > 32:
            samples.append((index + lag, LateAnswer(seen.stream, key := keys.getrandbits(64), seen.answer)))
            seen = replace(seen, answer=None, answer_key=key)
        samples.append((index, seen))
    return [sample for _, sample in sorted(samples, key=lambda pair: pair[0])]


@cache
def baseline_with_answers():
    healthy = answered(3000, seed=0)
    return build_baseline(lambda: healthy)
