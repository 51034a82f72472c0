"""Trained parts with random weights, which tell a mix-up of layers or positions as well as real ones would."""

import torch

from latentwatch.engines.loading import load_model
from latentwatch.engines.tracing import Exchange, origin_of, signals_for, traces
from latentwatch.research.signals.phi import Bottleneck
from latentwatch.research.signals.trained import Description, Trained, save_trained
from latentwatch.settings import DeepSettings
from latentwatch.signals.deep import measure

ATTENTION_LAYERS = (1, 3)
TRACING = {"LATENTWATCH_TRACE_RATE": "100", "LATENTWATCH_ATTENTION_LAYERS": "1,3"}


def save_parts(model, folder):
    """Gives the settings that turn all three signals on."""
    torch.manual_seed(0)
    loaded = load_model(model)
    origin, heads = origin_of(loaded), loaded.config.num_attention_heads
    shapes = {"weight": (origin.hidden_size,) * 2, "bias": (origin.hidden_size,)}
    parts = {
        "lens": ({}, {f"{n}.{name}": torch.randn(shapes[name]) / 20 for n in range(origin.depth) for name in shapes}),
        "phi": ({"layer": 3}, Bottleneck(origin.hidden_size).state_dict()),
        "probe": (
            {"layers": ATTENTION_LAYERS, "top": 5, "cache_block": 32},
            {"weight": torch.randn(10 * heads), "bias": torch.zeros(1)},
        ),
    }
    parts["phi"][1]["scale"] *= 30
    for kind, (settings, tensors) in parts.items():
        save_trained(Trained(kind, Description(origin=origin, settings=settings), tensors), folder / kind)
    return {kind: folder / kind for kind in parts}


def assert_live_equals_offline(run, parts, *names):
    """Gives each request's cause of having no attention spectra, or ""."""
    model, causes = load_model(run.model), {}
    signals = signals_for(model, DeepSettings(**parts))
    for name in names or run.requests:
        seen = run.observations[name]
        exchange = Exchange(run.requests[name]["prompt"], run.answers[name][: seen.generated_tokens])
        ((_, trace),) = traces(model, [exchange], seen.layout.layers, ATTENTION_LAYERS)
        offline_ones = measure(trace.after_cache_hit(seen.cached_tokens), signals)
        for live, offline in zip(seen.measurements, offline_ones, strict=True):
            if live.signal == "attention" and causes.setdefault(name, live.unscored):
                continue
            assert (live.part, live.unscored) == (offline.part, offline.unscored)
            torch.testing.assert_close(live.values, offline.values, rtol=1e-3, atol=1e-5)
    return causes
