"""Plays real states of two apps to a monitor, with an operator's commands and restarts, and lists the events.

`python -m tests.golden.stories` writes them to the fixture again. Look at every line that this changes.
"""

import json
import lzma
import random
import tempfile
from dataclasses import replace
from functools import cache
from pathlib import Path

from latentwatch.baseline.file import save_baseline
from latentwatch.baseline.fitting import build_baseline
from latentwatch.monitor import Monitor
from latentwatch.settings import MonitorSettings
from latentwatch.signatures.file import load_signatures
from latentwatch.state.folder import StateDir
from latentwatch.wire.recording import read_recording
from tests.support.monitors import baseline_path

FIXTURES = Path(__file__).parents[1] / "fixtures"
EVENTS = FIXTURES / "golden/events.json"
LEARNED = {"hobbies": 420, "shop": 280}  # each pool's first requests; no story sends those
BATCH = 16  # requests, which come one a second
USUAL = {"hobbies": 0.73, "shop": 0.27}
TOPIC = {"hobbies": 0.55, "shop": 0.25, "database": 0.2}
ATTACK = {"hobbies": 0.66, "shop": 0.27, "encoded": 0.07}
EDIT = {"hobbies": 0.7, "edited": 0.3}
NEW_APP = {"hobbies": 0.6, "shop": 0.25, "translator": 0.15}


@cache
def pool(name):
    if name.startswith("canaries"):
        return list(read_recording(FIXTURES / f"release-1/{name}.lwr"))
    with tempfile.NamedTemporaryFile() as file:
        Path(file.name).write_bytes(lzma.decompress((FIXTURES / f"golden/{name}.lwr.xz").read_bytes()))
        return list(read_recording(Path(file.name)))


@cache
def baseline():
    healthy = [seen for name, count in LEARNED.items() for seen in pool(name)[:count]]
    random.Random(0).shuffle(healthy)
    timed = [replace(seen, time=1e9 + place) for place, seen in enumerate(healthy)]
    return build_baseline(lambda: pool("canaries") + timed)


class Story:
    def __init__(self, folder, signed=False):
        path = baseline_path(folder, baseline().info.stream)
        path.parent.mkdir(parents=True)
        save_baseline(baseline(), path)
        self.events, self.sent = [], 0
        self._folder, self._state, self._rng, self._numbers = folder, None, random.Random(1), {}
        self._signatures = [load_signatures(FIXTURES / "golden/signatures.safetensors")] * signed
        self._pools = {}
        self.restart()

    def restart(self):
        if self._state:
            self._state.close()
        self._state = StateDir(self._folder)
        settings = MonitorSettings(alert_after=60, learn_requests=300)
        self.monitor = Monitor(settings, state=self._state, signatures=self._signatures)

    def close(self):
        self._state.close()

    def draw(self, count, mix):
        """No request is drawn twice."""
        for name in mix.keys() - self._pools.keys():
            self._pools[name] = iter(pool(name)[LEARNED.get(name, 0) :])
        return [next(self._pools[name]) for name in self._rng.choices(list(mix), list(mix.values()), k=count)]

    def send(self, count, mix=USUAL):
        self.play(self.draw(count, mix))

    def play(self, observations):
        for start in range(0, len(observations), BATCH):
            batch = observations[start : start + BATCH]
            events = self.monitor.observe(batch, [1e9 + self.sent + place for place in range(len(batch))])
            self.sent += len(batch)
            self._note(events + self.monitor.tick(1e9 + self.sent))

    def decide(self, command, number, *name):
        """Incidents are numbered as they open, from 1."""
        (incident,) = (identity for identity, its in self._numbers.items() if its == number)
        getattr(self.monitor, command)(incident, *name)
        self._note(self.monitor.tick(1e9 + self.sent))

    def _note(self, events):
        for event in events:
            number = self._numbers.setdefault(event.incident, len(self._numbers) + 1)
            what = event.end_reason or event.level
            self.events.append([round(event.time - 1e9), number, str(event.kind), what, event.app, event.label])


def healthy(story):
    story.send(950)


def topic_comes_and_goes(story):
    story.send(100)
    story.send(400, TOPIC)
    story.send(520)


def new_app(story):
    story.send(100)
    story.send(500, NEW_APP)
    story.send(450)


def edit(story):
    story.send(100)
    story.send(800, EDIT)


def topic_beside_an_edit_and_a_new_app(story):
    story.send(700, {"hobbies": 0.45, "edited": 0.25, "database": 0.15, "translator": 0.15})


def attack_without_signatures(story):
    story.send(100)
    story.send(600, ATTACK)


def signed_attack(story):
    story.send(100)
    story.send(450, ATTACK)
    story.send(400)


def other_sampling_settings(story):
    story.send(100)
    story.send(250, {"hobbies": 0.7, "hot": 0.3})
    story.send(620)


def flood(story):
    story.send(100)
    (repeated,) = story.draw(1, USUAL)
    story.play([seen for other in story.draw(200, USUAL) for seen in (repeated, repeated, other)])
    story.send(600)


def changed_weights(story):
    for canaries in ("canaries", "canaries-changed", "canaries-changed", "canaries-changed", "canaries", "canaries"):
        story.play(pool(canaries))
        story.send(80)


def accept_and_undo(story):
    story.send(400, TOPIC)
    story.decide("accept", 1)
    story.send(250, TOPIC)
    story.decide("undo", 1)
    story.send(250, TOPIC)


def rejected_topic_returns(story):
    story.send(150, TOPIC)
    story.decide("reject_incident", 1, "sql")
    story.send(650)
    story.send(250, TOPIC)


def accepted_edit_and_app(story):
    mix = {"hobbies": 0.55, "edited": 0.3, "translator": 0.15}
    story.send(300, mix)
    story.decide("accept", 1)
    story.decide("accept", 2)
    story.restart()
    story.send(500, mix)


def alert_outlives_a_restart(story):
    story.send(400, TOPIC)
    story.restart()
    story.send(400, TOPIC)


def signed_attack_outlives_a_restart(story):
    story.send(400, ATTACK)
    story.restart()
    story.send(300, ATTACK)


def alert_outlives_a_relearn(story):
    story.send(350, TOPIC)
    story.monitor.relearn()
    story.send(520, TOPIC)


STORIES = (
    *(healthy, topic_comes_and_goes, new_app, edit, topic_beside_an_edit_and_a_new_app),
    *(attack_without_signatures, signed_attack, other_sampling_settings, flood, changed_weights),
    *(accept_and_undo, rejected_topic_returns, accepted_edit_and_app),
    *(alert_outlives_a_restart, signed_attack_outlives_a_restart, alert_outlives_a_relearn),
)


def events_of(tell):
    """Gives each event as its second, its incident's number, its kind, what happened, its app and its label."""
    with tempfile.TemporaryDirectory() as folder:
        story = Story(Path(folder), signed=tell.__name__.startswith("signed"))
        tell(story)
        story.close()
    return story.events


if __name__ == "__main__":
    told = {tell.__name__: ",".join(f"\n  {json.dumps(event)}" for event in events_of(tell)) for tell in STORIES}
    EVENTS.write_text("{\n" + ",\n".join(f'"{name}": [{events}\n]' for name, events in told.items()) + "\n}\n")
