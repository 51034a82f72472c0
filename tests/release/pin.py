"""Writes the pins in tests/fixtures/release-1. Run it with the released code on PYTHONPATH, never with newer code."""

import json

from latentwatch.baseline.file import save_baseline
from latentwatch.v1 import monitor_pb2 as pb
from tests.release import scenarios
from tests.release.scenarios import PINS
from tests.release.surface import SURFACES


def write_json(name, entries):
    """One entry to a line, with numbers to seven digits."""
    rounded = json.loads(json.dumps(entries), parse_float=lambda text: float(f"{float(text):.7g}"))
    lines = (f"{json.dumps(key)}: {json.dumps(value)}" for key, value in rounded.items())
    (PINS / f"{name}.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


def pin():
    baseline = scenarios.fresh_baseline()
    save_baseline(baseline, PINS / "baseline.safetensors")
    write_json("limits", scenarios.limits(baseline))
    write_json("events", {name: scenarios.events(scenario()) for name, scenario in scenarios.EVENTS.items()})
    for name, scenario in scenarios.TRAILS.items():
        write_json(f"scores-{name}", scenarios.trail(scenario()))
    for name, facts in SURFACES.items():
        (PINS / f"{name}.txt").write_text("".join(f"{fact}\n" for fact in sorted(set(facts()))))
    (PINS / "monitor.descriptor").write_bytes(pb.DESCRIPTOR.serialized_pb)


if __name__ == "__main__":
    pin()
