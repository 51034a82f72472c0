"""Made-up requests of several apps: synthetic states with an offset for each app and topic, and marks to match."""

import zlib
from dataclasses import replace
from functools import cache

import numpy as np

from latentwatch.baseline.fitting import build_baseline
from latentwatch.observation.marks import CLOSES, KIND, OPENS, SLIGHT
from tests.support.monitors import POD
from tests.support.synthetic import canary_round, traffic

LEARNED = ("shop", "chat")


def requests(count, seed, *kinds, apps=LEARNED):
    """Healthy requests of the apps. Each kind, `(share, app, what)`, takes its share, and names its requests' ids.

    `what` is "edited" for another system prompt, "" for nothing but the app, or else a topic of its own.
    """
    rng, found = np.random.default_rng([seed, 1]), []
    for place, seen in enumerate(traffic(count, seed, source=POD)):
        chosen = np.searchsorted(np.cumsum([share for share, _, _ in kinds]), rng.random())
        _, app, what = kinds[chosen] if chosen < len(kinds) else (0, apps[rng.integers(len(apps))], "")
        states = seen.states + 0.5 * offset(app) + {"": 0, "edited": 0.2}.get(what, 1.2) * offset(what)
        marks = _marks(app, what == "edited", f"{seed} {place}")
        found.append(replace(seen, states=states, marks=marks, request_id=f"{what or app}-{place}"))
    return found


def edited(observations, app="shop"):
    """Gives all of an app's requests the edited system prompt, whatever their topic."""
    before, after = (_marks(app, is_edited, "")[:13] for is_edited in (False, True))
    return [
        replace(seen, marks=after + seen.marks[13:], states=seen.states + 0.2 * offset("edited"))
        if seen.marks[:13] == before
        else seen
        for seen in observations
    ]


def flooded(observations, share, name):
    """Makes that share of them copies of one prompt."""
    (copy,), rng = requests(1, zlib.crc32(name.encode())), np.random.default_rng(len(observations))
    return [replace(copy, request_id=f"{name}-0") if rng.random() < share else seen for seen in observations]


@cache
def apps_baseline():
    healthy = canary_round() + requests(1200, seed=0)
    return build_baseline(lambda: healthy)


@cache
def offset(name):
    return np.random.default_rng(zlib.crc32(name.encode())).standard_normal((2, 96), np.float32)


def _marks(app, edited, question):
    def mark(text, kind=OPENS | CLOSES):
        return zlib.crc32(text.encode()) & ~KIND | kind

    def turn(role, *sentences):
        return mark("start", SLIGHT), mark(role, KIND), *map(mark, sentences), mark("end", SLIGHT)

    system = [f"{app} {'edited' if edited and number == 4 else number}" for number in range(10)]
    return (*turn("system", *system), *turn("user", question, f"{question}?"), *turn("assistant")[:-1])
