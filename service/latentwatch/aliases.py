"""Keeps whatever has moved or been renamed importable by its old name.

vLLM imports this with the tap, so it needs only the standard library and imports no target before it is asked for.
"""

from __future__ import annotations

import sys
from collections.abc import Mapping, Sequence
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

# Old place to new, both within the package. A target may itself be an old place.
#   "old": "new"                a module or a package moved whole
#   "old:Name": "new"           a name moved; `old` may be there still, moved, or gone
#   "old:Name": "new:NewName"   a name was renamed
ALIASES = {
    "baseline.deep:DeepBand": "baseline.bands:Band",
    "baseline.deep:DeepReference": "baseline.bands",
    "baseline.deep:LEAST_FLAG_SPREAD": "baseline.bands",
    "baseline.deep:LEAST_REQUESTS": "signals.deep:WINDOW",
    "baseline.deep:LEAST_SPREAD": "baseline.bands",
    "baseline.deep:fit_references": "baseline.bands",
    "baseline.file:MAX_VALUE": "baseline.checks",
    "baseline.fingerprint:STATISTICS": "baseline.reference",
    "baseline.fingerprint:Sensitivity": "baseline.reference",
    "baseline.learning:Lesson": "baseline.learning:BaselineSampler",
    "cli.demo_story": "demo.story",
    "cli.demo_story:NEW_TOKENS": "demo.engines",
    "cli.demo_view": "demo.view",
    "cli.replay:PLOTTED_EVERY": "backtest:SCORES_EVERY",
    "cli.terminal:PIPED_WIDTH": "reports.console",
    "drift.deep:MOVEMENTS_NAMED": "drift.banded",
    "drift.explanation:OFFENDERS_NAMED": "drift.explanation:IDS_NAMED",
    "drift.explanation:Seen": "drift.explanation:Member",
    "drift.finding": "drift.incident",
    "drift.finding:Finding": "drift.escalation:Escalation",
    "drift.finding:GRACE": "drift.escalation",
    "drift.finding:SLICES": "drift.escalation",
    "drift.finding:SLICE_REQUESTS": "drift.escalation",
    "drift.model:CanaryRounds": "monitor.canaries",
    "drift.model:MAX_OPEN_ROUNDS": "monitor.canaries",
    "drift.pods:BLOCK": "drift.sustained",
    "drift.traffic:ArrivalRate": "drift.budget:Budget",
    "drift.traffic:LEAST_SHARE": "drift.following",
    "drift.traffic:RATE_MEMORY": "drift.budget",
    "drift.traffic:REMEMBERED": "drift.window:LONGEST",
    "drift.traffic:SHORTEST_SPAN": "drift.budget",
    "monitor.canaries:CanaryWatch": "monitor.canaries:CanaryRounds",
    "monitor.profiler": "signals.profiler",
    "monitor.store:Document": "monitor.disk",
    "monitor.store:MAX_JSON_BYTES": "monitor.disk",
    "monitor.store:Taken": "monitor.disk",
    "monitor.store:log": "monitor.disk",
    "monitor.stream:PROBATION": "monitor.succession",
    "monitor.stream:SAVE_RETRY": "monitor:REPAIR_EVERY",
    "monitor.stream:SETTLED_AFTER": "monitor.activity",
    "monitor.watch:Detectors": "drift.pipeline:Pipeline",
    "monitor.watch:Watch": "drift.pipeline:Pipeline",
    "profile.tasks:BATCH": "profile.replies",
    "profile.tasks:complete": "profile.replies",
    "prompts.demo": "demo.prompts",
    "prompts.json_records:LISTS": "prompts.lists",
    "prompts.records:is_message": "prompts.messages",
    "prompts.records:to_prompt": "prompts.requests",
    "reports.drift:MAX_EVENTS": "page.trail",
    "reports.drift:MAX_POINTS": "page.trail",
    "reports.drift:ScoreTrail": "page.trail",
    "reports.drift:write_replay": "reports.replay",
    "server.routes:MAX_CONNECTIONS": "http_server",
    "server.routes:STUCK_AFTER": "server.ingest",
    "signals.folding": "signals.vectors",
    "signals.folding:fold": "signals.vectors:count_sketch",
    "signals.repeats:Repeats": "signals.repeats:Deduplicator",
    "signals.repeats:Sighting": "signals.repeats:DedupResult",
    "tap.capture:capture_rows": "tap.capture:capture_states",
    "tap.capture:capture_tokens": "tap.capture:finish_capture",
    "tap.sender:FLUSH_SECONDS": "tap.background",
    "training.probe:COMPONENTS": "training.separation",
    "training.probe:Doubles": "training.separation",
}


class AliasFinder:
    """An import hook that serves one package's table of aliases."""

    def __init__(self, package: str, aliases: Mapping[str, str]) -> None:
        self._modules: dict[str, str] = {}
        self._names: dict[str, dict[str, tuple[str, str]]] = {}
        for old, new in aliases.items():
            (module, _, name), (target, _, new_name) = f"{package}.{old}".partition(":"), new.partition(":")
            if name:
                self._names.setdefault(module, {})[name] = f"{package}.{target}", new_name or name
            else:
                self._modules[module] = f"{package}.{target}"
        self._prefix = f"{package}."

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if not name.startswith(self._prefix):
            return None
        moved_to, names = self._moved_to(name), self._names.get(name, {})
        is_package = any(old.startswith(f"{name}.") for old in (*self._modules, *self._names))
        if not (moved_to or names or is_package):
            return None
        real = None if moved_to else PathFinder.find_spec(name, path)
        if real and real.loader:  # without one it is a bare folder, such as a moved package's bytecode leaves
            if names:
                real.loader = _Loader(names, real=real.loader)  # type: ignore[assignment]
            return real
        return ModuleSpec(name, _Loader(names, moved_to), is_package=is_package)  # type: ignore[arg-type]

    def _moved_to(self, name: str) -> str:
        """Returns the new name of a module that moved, by itself or with its package; otherwise ""."""
        if name in self._modules:
            return self._modules[name]
        parent, _, leaf = name.rpartition(".")
        package = parent and self._moved_to(parent)
        found = package and PathFinder.find_spec(leaf, getattr(import_module(package), "__path__", []))
        return f"{package}.{leaf}" if found else ""


class _Loader:
    """Loads the real module, the one that it moved to, or an empty one, and adds the names that left it."""

    def __init__(self, names: Mapping[str, tuple[str, str]], moved_to: str = "", real: Any = None) -> None:
        self._names = names
        self._moved_to = moved_to
        self._real = real

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: Any) -> None:
        if self._real:
            module.__loader__ = module.__spec__.loader = self._real  # for tracebacks and `inspect`
            self._real.exec_module(module)
        elif self._moved_to:
            sys.modules[module.__name__] = module = import_module(self._moved_to)
        else:
            module.__all__ = list(self._names)
        if self._names:
            _forward(module, self._names)


def _forward(module: Any, names: Mapping[str, tuple[str, str]]) -> None:
    own = vars(module).get("__getattr__")

    def __getattr__(name: str) -> Any:
        if name in names:
            target, new_name = names[name]
            return getattr(import_module(target), new_name)
        if own:
            return own(name)
        raise AttributeError(f"module {module.__name__!r} has no attribute {name!r}")

    module.__getattr__ = __getattr__


def install() -> None:
    """Puts the hook ahead of Python's own finders, which would load a module without the names that left it."""
    sys.meta_path.insert(0, AliasFinder("latentwatch", ALIASES))
