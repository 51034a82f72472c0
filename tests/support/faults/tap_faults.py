"""A second vLLM plugin, which makes a stage of the tap raise while a file with the stage's name exists."""

import os
from pathlib import Path


def stages():
    from latentwatch.tap import assembly, plan, rings, tap
    from latentwatch.wire import client

    return {
        "arrive": (tap.Tap, "arrive"),
        "end": (tap.Tap, "end"),
        "batch": (plan.Plan, "states"),
        "logits": (rings.Rings, "add_states"),
        "tokens": (rings.Rings, "flush"),
        "assembly": (assembly.Assembler, "add"),
        "encoding": (client.codec, "encode"),
    }


def register():
    from latentwatch.tap import health
    from latentwatch.tap.engine import surface
    from latentwatch.tap.engine.wrapping import wrap

    if name := os.environ.get("TAP_EXPECTS"):  # as if this vLLM were a later release, without that name
        surface.COMMON["v1/core/sched/output.py"]["SchedulerOutput"] += f" {name}"
        return
    health.BREAKER_SECONDS = 4.0
    for stage, (owner, name) in stages().items():

        def fail(*_, switch=Path(os.environ["TAP_FAULTS"], stage)):
            if switch.exists():
                raise RuntimeError(f"injected into {switch.name}")

        wrap(owner, name, before=fail)
