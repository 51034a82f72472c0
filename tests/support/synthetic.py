"""Made-up observations with the structure of real ones: a large common mean, topics, and noise.

For the monitor's logic and its faults. What it detects in real states is tested in tests/e2e and tests/drift.
"""

import random
from dataclasses import replace
from functools import cache

import numpy as np

from latentwatch.baseline.canaries import CANARY_PROMPTS, CanaryState
from latentwatch.baseline.decisions import Decision, Decisions
from latentwatch.baseline.fitting import build_baseline
from latentwatch.observation import Layout, Observation, Source, Stream
from latentwatch.observation.trace import Measurement

STREAM = Stream("model", "r1-bfloat16")
LAYOUT = Layout((2, 4), 96)
_world = np.random.RandomState(0)
MEAN = _world.normal(size=(4, 2, 96)) * 2
TOPICS = _world.normal(size=(12, 2, 96)) * 0.6
NEW_TOPIC = _world.normal(size=(2, 96)) * 0.9
OTHER_WEIGHTS = _world.normal(size=(2, 96))


def traffic(count, seed=1, new_share=0.0, topics=range(12), **fields):
    rng, found = np.random.default_rng(seed), []
    for index in range(count):
        is_new = rng.random() < new_share
        states = MEAN + (NEW_TOPIC if is_new else TOPICS[rng.choice(topics)]) + rng.normal(size=MEAN.shape)
        defaults = {
            "stream": STREAM,
            "layout": LAYOUT,
            "states": states.astype(np.float32),
            "entropies": rng.gamma(2.0, 0.5, size=8).astype(np.float32),
            "source": Source("pod-b" if is_new else "pod-a"),
            "request_id": f"{'new' if is_new else 'usual'}-{index}",
            "time": 1e9 + index,
            "prompt_tokens": int(rng.integers(20, 60)),
        }
        found.append(Observation(**defaults | fields))
    return found


def fleet(count, pods, odd=None, seed=1, **fields):
    """Requests spread over the pods. `odd` gives some pods an offset of their own, as other weights would."""
    chooser, found = random.Random(seed), []
    for seen in traffic(count, seed, **fields):
        pod = chooser.choice(pods)
        offset = np.float32((odd or {}).get(pod, 0) * OTHER_WEIGHTS)
        found.append(replace(seen, states=seen.states + offset, source=Source(pod)))
    return found


def scored(observations, shift=0.0, part="first"):
    """With every deep signal's values, of which PHi's have spread 1 and move by `shift`."""
    rng, found = np.random.default_rng(len(observations)), []
    for seen in observations:
        lens = dict(zip(("lens_depth", "lens_entropy/2", "lens_probability/2"), rng.random(3).tolist(), strict=True))
        measurements = (
            Measurement("lens", part, lens),
            Measurement("phi", part, {"phi_kl": rng.normal(5 + shift)}),
            Measurement("attention", part, {"attention_flagged": 0.0, "attention_lap_eigval/2": rng.random()}),
        )
        found.append(replace(seen, measurements=measurements))
    return found


def canary_round(change=0.0, stream=STREAM, pod="pod-a", seed=0):
    """`change` moves the second layer's states."""
    states = MEAN[0] + np.random.RandomState(1).normal(size=(len(CANARY_PROMPTS), 2, 96))
    states[:, 1] += change * np.random.default_rng(seed).normal(size=(len(CANARY_PROMPTS), 96))
    return [
        Observation(stream, LAYOUT, state[None].astype("f4"), np.ones(1, "f4"), Source(pod), time=1e9, canary=name)
        for name, state in zip(CANARY_PROMPTS, states, strict=True)
    ]


@cache
def baseline():
    healthy = canary_round() + scored(traffic(1500, seed=0))
    return build_baseline(lambda: healthy)


def feed(monitor, observations, start=0.0, rate=1.0):
    """The events, as (kind, level)."""
    return [(event.kind, event.level) for event in events_of(monitor, observations, start, rate)]


def events_of(monitor, observations, start=0.0, rate=1.0):
    return monitor.observe(observations, [start + index / rate for index in range(len(observations))])


def as_in_format_1(stored):
    """Leaves a baseline only its chat canaries, without their wording."""
    revision = stored.info.stream.revision
    return replace(
        stored, canaries={name: CanaryState(stored.canaries[name].states, revision=revision) for name in CANARY_PROMPTS}
    )


def renamed(stored, names):
    return stored.carrying(Decisions(Decision("rename", 0.0, *named) for named in names.items()), stored.supplement)
