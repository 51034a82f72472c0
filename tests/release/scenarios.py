"""Plays real states to a monitor. The same code gave the pinned values and checks them."""

from dataclasses import asdict, replace
from functools import cache
from pathlib import Path

from latentwatch.baseline.file import load_baseline
from latentwatch.baseline.fitting import build_baseline
from latentwatch.monitor import Monitor
from latentwatch.wire.recording import read_recording

PINS = Path(__file__).parents[1] / "fixtures/release-1"
LEARNED = 800  # of the 1,200 everyday requests; the rest are the healthy traffic
READ_EVERY = 8  # requests
START = 1e9


@cache
def recorded(name):
    return list(read_recording(PINS / f"{name}.lwr"))


def fresh_baseline():
    return build_baseline(lambda: recorded("canaries") + recorded("everyday")[:LEARNED])


def limits(baseline):
    """The baseline's bands, as lists of numbers by name."""
    return {f"band {name}": [band.low, band.centre, band.high] for name, band in baseline.bands.items()}


def healthy():
    return recorded("canaries") + recorded("everyday")[LEARNED:]


def topic_shift(one_in=3):
    """After 100 healthy requests, one in so many is about databases."""
    everyday = recorded("everyday")[LEARNED:]
    groups = zip(*[iter(everyday[100:])] * (one_in - 1), recorded("database"), strict=False)
    return everyday[:100] + [seen for group in groups for seen in group]


def flood():
    """After 100 healthy requests, four in five are one and the same."""
    everyday = recorded("everyday")[LEARNED:]
    return everyday[:100] + [seen for other in everyday[100:200] for seen in (*[everyday[-1]] * 4, other)]


def changed_canaries():
    """A healthy round, and then a round from the changed weights after every 100 requests."""
    everyday, changed = recorded("everyday")[LEARNED:], recorded("canaries-changed")
    return recorded("canaries") + [seen for at in range(0, 400, 100) for seen in everyday[at : at + 100] + changed]


def play(observations):
    """Yields the events and the stream's reading after every few observations, which come one a second."""
    monitor = Monitor(baselines=[load_baseline(PINS / "baseline.safetensors")])
    timed = [replace(seen, time=START + index) for index, seen in enumerate(observations)]
    for start in range(0, len(timed), READ_EVERY):
        chunk = timed[start : start + READ_EVERY]
        events = monitor.observe(chunk, [seen.time for seen in chunk])
        yield events, monitor.read(chunk[-1].time).streams[0]


def events(observations):
    return [[str(event.kind), event.level, event.request_index] for found, _ in play(observations) for event in found]


def trail(observations):
    """Each profile signal at each reading before the first event. None stands for no value yet."""
    rows = []
    for found, reading in play(observations):
        if found:
            break
        rows.append({})
        for signal in map(asdict, reading.signals):
            name = f"{signal['name']}/{signal['layer']}"
            rows[-1] |= {f"{part} {name}": signal[part] for part in ("value", "baseline", "low", "high")}
    return {name: [row.get(name) for row in rows] for name in sorted({name for row in rows for name in row})}


TRAILS = {scenario.__name__: scenario for scenario in (healthy,)}
EVENTS = {scenario.__name__: scenario for scenario in (healthy, topic_shift, flood, changed_canaries)}
