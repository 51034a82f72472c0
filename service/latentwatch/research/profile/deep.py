"""The deep signals on a profile's prompts. Each prompt's last tokens stand for an answer."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence

import numpy as np

from latentwatch.engines.loading import LoadedModel
from latentwatch.engines.tracing import Exchange, attention_layers, traces
from latentwatch.observation import ENTROPY_POSITIONS
from latentwatch.research.profile import bootstrap
from latentwatch.research.profile.figures import DeepFigures, Mean
from latentwatch.research.profile.selection import Selection
from latentwatch.signals.deep import DeepSignal, measure


def measure_deep(
    model: LoadedModel,
    selection: Selection,
    context: int,
    signals: Sequence[DeepSignal],
    attention: Sequence[int] = (),
    on_progress: Callable[[int], None] = lambda count: None,
) -> DeepFigures:
    exchanges = []
    for text in selection.texts:
        tokens = model.tokenize(text, chat=False)[:context]
        cut = max(len(tokens) - ENTROPY_POSITIONS, (len(tokens) + 1) // 2)
        exchanges += [Exchange(tokens[:cut], tokens[cut:])] * (cut < len(tokens))
    values, unscored = defaultdict(list), Counter[str]()
    layers = range(model.config.num_hidden_layers + 1)
    for _, trace in traces(model, exchanges, layers, attention_layers(model, signals, attention)):
        for found in measure(trace, signals):
            unscored.update([f"{found.signal}: {found.unscored}"] * bool(found.unscored))
            for key, value in found.values.items():
                values[key].append(value)
        on_progress(1)
    return DeepFigures(means={key: _mean(each) for key, each in values.items()}, unscored=unscored)


def _mean(values: list[float]) -> Mean:
    low, high = bootstrap.mean_interval(np.array(values))
    return Mean(value=sum(values) / len(values), low=low, high=high)
