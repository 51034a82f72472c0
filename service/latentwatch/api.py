"""The Python API: profile a transformers model, or watch one, without a server."""

from __future__ import annotations

import time
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from latentwatch.baseline.file import load_baseline, save_baseline
from latentwatch.baseline.fitting import build_baseline, chunks
from latentwatch.engines.canaries import CanaryRunner
from latentwatch.engines.embedded import EmbeddedEngine
from latentwatch.engines.loading import as_loaded
from latentwatch.errors import InputError
from latentwatch.monitor import Monitor
from latentwatch.monitor.readings import Event, StreamReading
from latentwatch.prompts import Prompt
from latentwatch.prompts.reader import read_prompts
from latentwatch.research.profile.figures import ModelProfile
from latentwatch.research.profile.protocol import measure_profile
from latentwatch.research.profile.selection import select
from latentwatch.research.profile.tasks import add_tasks
from latentwatch.signatures.file import load_signatures

Prompts = Path | Iterable[Prompt]


def profile_model(
    model: Any,
    prompts: Prompts | None = None,
    *,
    tokenizer: Any = None,
    context: int = 200,
    prefixes: int = 10,
    samples: int = 100,
    task_items: int = 0,
    seed: int = 0,
) -> ModelProfile:
    """`model` is a name, a folder, or a transformers model with its `tokenizer`. `task_items` runs the two tasks."""
    if samples < 2:
        raise InputError("A profile needs at least two samples.")
    loaded = as_loaded(model, tokenizer)
    selection = select(loaded, None if prompts is None else _read(prompts), samples, context)
    profile = measure_profile(loaded, selection, context, prefixes)
    if task_items:
        add_tasks(profile, loaded, task_items, seed)
    return profile


class ModelWatcher:
    """Runs prompts through a model, and judges them as the sidecar would if `rate` of them came each second.

    `signatures` is a file from `latentwatch signatures build`. With it, attacks are found and incidents get labels.
    """

    def __init__(
        self,
        model: Any,
        tokenizer: Any = None,
        *,
        baseline: str | Path | None = None,
        signatures: str | Path | None = None,
        rate: float = 1.0,
        max_new_tokens: int = 32,
    ) -> None:
        if not rate > 0:
            raise InputError("The rate must be above 0.")
        self._engine = EmbeddedEngine(loaded := as_loaded(model, tokenizer))
        self._canaries = CanaryRunner(loaded, self._engine.layout)
        self._rate = rate
        self._max_new_tokens = max_new_tokens
        self._clock = time.time()
        self._monitor: Monitor | None = None
        self._signatures = [load_signatures(Path(signatures))] if signatures else []
        for found in self._signatures:
            if difference := found.difference(self._engine.stream, self._engine.layout):
                raise InputError(f"{signatures} does not fit this model: {difference}.")
        if baseline:
            stored = load_baseline(Path(baseline))
            if difference := stored.difference(self._engine.stream, self._engine.layout):
                raise InputError(f"{baseline} does not fit this model: {difference}.")
            self._monitor = Monitor(baselines=[stored], signatures=self._signatures)

    def learn(self, prompts: Prompts) -> None:
        """From at least 200 distinct, healthy prompts. It replaces any earlier baseline."""
        seen = self._canaries.round()
        seen += self._engine.observe(_read(prompts), self._max_new_tokens)
        self._monitor = Monitor(baselines=[build_baseline(lambda: seen)], signatures=self._signatures)

    def save(self, path: str | Path) -> None:
        """The baseline, as `serve --baseline` and `replay` take it."""
        save_baseline(self._watching().baselines()[-1], Path(path))

    def observe(self, prompts: Prompts) -> list[Event]:
        """The findings that began, rose to an alert or ended with these prompts."""
        monitor, events = self._watching(), []
        for chunk in chunks(self._engine.observe(_read(prompts), self._max_new_tokens)):
            times = [self._clock + (place + 1) / self._rate for place in range(len(chunk))]
            events += monitor.observe(chunk, times)
            self._clock = times[-1]
        return events

    def check_model(self) -> list[Event]:
        """One round of canaries: a `model` event, whose label says what, if the model or its template has changed."""
        return self._watching().observe(self._canaries.round(), self._clock)

    def status(self) -> StreamReading:
        return self._watching().read(self._clock).streams[-1]

    def _watching(self) -> Monitor:
        if not self._monitor:
            raise InputError("There is no baseline yet: call learn(), or pass baseline=.")
        return self._monitor


def _read(prompts: Prompts) -> Iterable[Prompt]:
    if isinstance(prompts, str):
        raise InputError("Give a list of prompts, or a file as a pathlib.Path; a string could be either.")
    return read_prompts(prompts, on_note=warnings.warn) if isinstance(prompts, Path) else prompts
