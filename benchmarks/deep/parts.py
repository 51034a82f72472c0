"""The model and its trained parts, which `latentwatch train` makes when they are first needed."""

from __future__ import annotations

import json
import random
import time
from functools import cached_property
from pathlib import Path
from typing import Any

from benchmarks.detection.prompt_sets import read_corpus
from benchmarks.detection.recordings import DESIGN_MODEL
from latentwatch.cli import run
from latentwatch.engines.loading import LoadedModel, load_model
from latentwatch.engines.tracing import signals_for
from latentwatch.research.signals.trained import load_trained
from latentwatch.settings import DeepSettings

CACHE = Path(__file__).parents[2] / ".cache/deep"
FOR_TRAINING = {"wikitext2": 120, "dolly": 200, "roleplay": 150, "code_alpaca": 200, "alpaca": 300, "gsm8k": 80}


class Parts:
    """Training takes the last rows of each corpus, and the experiments the first."""

    def __init__(self, corpora: Path) -> None:
        self.corpora = corpora
        CACHE.mkdir(parents=True, exist_ok=True)

    @cached_property
    def model(self) -> LoadedModel:
        return load_model(DESIGN_MODEL, device="cpu")

    def rows(self, name: str, count: int) -> list[dict[str, Any]]:
        return read_corpus(self.corpora, name)[:count]

    def signal(self, kind: str) -> Any:
        if not (CACHE / kind).exists():
            self._train(kind)
        return signals_for(self.model, DeepSettings(**{kind: CACHE / kind}))[0]

    def figures(self, kind: Any) -> dict[str, float]:
        """What training reported, and the CPU minutes that it took."""
        self.signal(kind)
        seconds = json.loads((CACHE / f"{kind}.json").read_text())["cpu_seconds"]
        return load_trained(CACHE / kind, kind).description.figures | {"minutes": seconds / 60}

    def _train(self, kind: str) -> None:
        source = ["--answers", CACHE / "answers.jsonl", "--no-chat"] if kind == "probe" else ["--text", self._text()]
        started = time.process_time()
        assert run(list(map(str, ["train", kind, "--model", DESIGN_MODEL, "--out", CACHE / kind, *source]))) == 0
        (CACHE / f"{kind}.json").write_text(json.dumps({"cpu_seconds": time.process_time() - started}))

    def _text(self) -> Path:
        rows = [row for name, count in FOR_TRAINING.items() for row in read_corpus(self.corpora, name)[-count:]]
        random.Random(0).shuffle(rows)
        texts = (f"{row['prompt']}\n{row.get('answer', '')}" for row in rows)
        (path := CACHE / "text.jsonl").write_text("\n".join(json.dumps({"text": text}) for text in texts))
        return path
