"""The platforms' apps, and the pools of whole answers that streams are drawn from. Each pool is recorded once."""

from __future__ import annotations

import zlib
from dataclasses import dataclass, replace
from pathlib import Path

from benchmarks.answers.faults import CUT_AT, FOREIGN_AT, LOOP_FROM, NAN_FROM, ImitatingEngine
from benchmarks.detection.prompt_sets import read_corpus
from benchmarks.detection.recordings import quick_model
from benchmarks.platform import prompting
from latentwatch.observation import Observation
from latentwatch.observation.answer import Sampling
from latentwatch.wire.recording import read_recording, write_recording

LIMIT = 256  # tokens in an answer
CHANGED_TEMPERATURE = 0.1
STRIKES_AT = {"loop": LOOP_FROM, "nan": NAN_FROM, "empty": 0, "cut": CUT_AT, "foreign": FOREIGN_AT, "greedy": 0}


@dataclass(frozen=True)
class App:
    share: float
    corpus: str
    system: str
    samplings: tuple[Sampling, ...]  # its requests take these in turn
    healthy: int  # answers in its pool


@dataclass(frozen=True)
class Platform:
    model: str
    apps: dict[str, App]
    default: str  # the app that leaves its temperature to the server
    faulty: int  # answers of each app, in the pool of a fault that differs between apps


MIXED = (Sampling(0.3), Sampling(0.7), Sampling(1.0), Sampling(1.0, top_p=0.9))
DESIGN = Platform(
    "HuggingFaceTB/SmolLM2-135M-Instruct",
    {
        "assistant": App(0.3, "alpaca", "", MIXED, 256),
        "bank": App(0.25, "banking77", prompting.BANK.system, (Sampling(0.7),), 192),
        "quiz": App(0.2, "nq_open", prompting.THINKING_QUIZ.system, (Sampling(0.0),), 192),
        "code": App(0.1, "code_alpaca", "You write code. Give the code first.", (Sampling(0.2, top_p=0.95),), 128),
        "forms": App(0.15, "clinc150", "Answer in JSON.", (Sampling(0.7, steered=True),), 128),
    },
    default="bank",
    faulty=24,
)
HELD_OUT = Platform(
    "HuggingFaceTB/SmolLM2-360M-Instruct",
    {
        "shop": App(0.5, "hint3", prompting.HEALTH_SHOP.system, (Sampling(0.8),), 128),
        "tutor": App(0.2, "gsm8k", "You are a maths tutor. Show your steps.", (Sampling(0.0),), 64),
        "writer": App(0.3, "dolly", "Be brief.", (Sampling(0.6, top_p=0.9), Sampling(1.1, top_p=0.95)), 96),
    },
    default="shop",
    faulty=12,
)


class Pools:
    def __init__(self, platform: Platform, corpora: Path, cache_dir: Path) -> None:
        self.platform = platform
        self._corpora = corpora
        self._folder = cache_dir / "answers" / platform.model.rpartition("/")[2]

    def healthy(self, app: str) -> list[Observation]:
        return self._pool(app, "healthy", self.platform.apps[app].healthy)

    def faulty(self, app: str, fault: str) -> list[Observation]:
        """Gives the answers that the fault struck. Only the sampler's faults depend on the app that they are in."""
        if fault == "temperature":
            return self._pool(app, fault, 4 * self.platform.faulty) if app == self.platform.default else []
        source = app if fault in ("foreign", "greedy") else self.platform.default
        pool = self._pool(source, fault, self.platform.faulty)
        return [seen for seen in pool if seen.answer and seen.answer.tokens > STRIKES_AT[fault]]

    def _pool(self, name: str, fault: str, count: int) -> list[Observation]:
        if not (path := self._folder / f"{name}.{fault}.lwr").exists():
            print(f"Recording {path.stem}", flush=True)
            self._folder.mkdir(parents=True, exist_ok=True)
            write_recording(path, self._record(name, fault, count))
        return list(read_recording(path))

    def _record(self, name: str, fault: str, count: int) -> list[Observation]:
        app, found, model = self.platform.apps[name], [], quick_model(self.platform.model, "float32")
        texts = [row["prompt"] for row in read_corpus(self._corpora, app.corpus) if len(row["prompt"]) < 400]
        texts = texts[:: len(texts) // (app.healthy + 96)][0 if fault == "healthy" else app.healthy :][:count]
        for place, sampling in enumerate(app.samplings):
            engine = ImitatingEngine(model, sampling, fault, zlib.crc32(f"{name}{fault}{place}".encode()))
            wrapper = prompting.Wrapper(name, app.system)
            prompts = [wrapper.messages(prompting.Ask(text)) for text in texts[place :: len(app.samplings)]]
            temperature = CHANGED_TEMPERATURE if fault == "temperature" else sampling.temperature
            found += [replace(seen, app=name) for seen in engine.observe(prompts, LIMIT, temperature)]
        return found
