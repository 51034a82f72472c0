"""Usage: python -m benchmarks.profiles CORPORA [models] [stability] [naive]

The profiles of docs/figures.md. Profiles are kept in .cache/profiles, where `latentwatch compare` can read them.
"""

from __future__ import annotations

import sys
import time
from collections.abc import Sequence
from pathlib import Path

from benchmarks.naive_profile import naive_profile
from latentwatch.engines.loading import load_model
from latentwatch.prompts.reader import read_prompts
from latentwatch.research.profile.comparison import correlations
from latentwatch.research.profile.figures import HEADLINES, ModelProfile, load_profile
from latentwatch.research.profile.protocol import measure_profile
from latentwatch.research.profile.selection import Selection, select
from latentwatch.research.profile.tasks import add_tasks
from scripts.reference_pages import table

CACHE = Path(__file__).parents[1] / ".cache/profiles"
MODELS = (
    "HuggingFaceTB/SmolLM2-135M-Instruct",
    "HuggingFaceTB/SmolLM2-360M-Instruct",
    "HuggingFaceTB/SmolLM2-1.7B-Instruct",
    "openai-community/gpt2",
    "distilbert/distilgpt2",
)
CONTEXT = 200
JOINED = 12  # Alpaca prompts to a passage: without their answers, hardly any is long enough alone
NAIVE_PROMPTS = 16


def selection(corpora: Path, corpus: str, samples: int) -> Selection:
    prompts = list(read_prompts(corpora / f"{corpus}.jsonl"))
    if corpus == "alpaca":
        prompts = ["\n\n".join(prompts[start : start + JOINED]) for start in range(0, len(prompts), JOINED)]
    return select(load_model(MODELS[0]), prompts, samples, CONTEXT)


def profile(corpora: Path, name: str, corpus: str = "dolly", samples: int = 100) -> ModelProfile:
    path = CACHE / f"{name.split('/')[-1]}-{corpus}-{samples}.json"
    CACHE.mkdir(parents=True, exist_ok=True)
    if not path.exists():
        path.write_text(measure_profile(load_model(name), selection(corpora, corpus, samples)).model_dump_json())
    found = load_profile(path)
    if (corpus, samples) == ("dolly", 100) and not found.tasks:
        add_tasks(found, load_model(name), 100, 0)
        path.write_text(found.model_dump_json())
    return found


def headlines(found: ModelProfile) -> Sequence[str]:
    return ["{:.4f} ({:.4f} to {:.4f})".format(getattr(found, name), *found.intervals[name]) for name in HEADLINES]


def hourglass(found: ModelProfile) -> Sequence[str]:
    """Raw effective ranks of the first, the middle and the last layer; with each first token, and without."""
    layers = [found.layers[index] for index in (1, len(found.layers) // 2, -1)]
    sides = (layers, [layer.without_first_token for layer in layers])
    return [" / ".join(f"{layer.raw_effective_rank:.1f}" for layer in side) for side in sides]


def models(corpora: Path) -> None:
    profiles = [profile(corpora, name) for name in MODELS]
    print(table(("Model", *HEADLINES), ((found.model, *headlines(found)) for found in profiles)))
    print(table(("Model", "All tokens", "Without the first"), ((found.model, *hourglass(found)) for found in profiles)))
    tasks = profiles[0].tasks
    rows = [
        (found.model, *(f"{task.score:.2f} ({task.low:.2f} to {task.high:.2f})" for task in found.tasks.values()))
        for found in profiles
    ]
    print(table(("Model", *tasks), [*rows, ("chance", *(f"{task.chance:.2f}" for task in tasks.values()))]))
    print(correlations(profiles))


def stability(corpora: Path) -> None:
    cases = [("dolly", 25), ("dolly", 50), ("dolly", 100), ("dolly", 200), ("alpaca", 100), ("wikitext2", 100)]
    rows = [(*case, *headlines(profile(corpora, MODELS[0], *case))) for case in cases]
    print(table(("Corpus", "Prompts", *HEADLINES), rows))


def naive(corpora: Path) -> None:
    model, chosen = load_model(MODELS[0]), selection(corpora, "dolly", NAIVE_PROMPTS)
    started = time.process_time()
    found = measure_profile(model, chosen)
    between = time.process_time()
    expected = naive_profile(model.network, [model.tokenize(text, chat=False) for text in chosen.texts])
    ratio = (time.process_time() - between) / (between - started)
    error = max(abs(getattr(found, name) / value - 1) for name, value in zip(HEADLINES, expected, strict=True))
    print(f"{ratio:.1f} times as fast as the naive protocol, and within {error:.1e} of it.")


if __name__ == "__main__":
    PARTS = {"models": models, "stability": stability, "naive": naive}
    if len(sys.argv) < 2 or not set(sys.argv[2:]) <= PARTS.keys():
        sys.exit(__doc__)
    for part in sys.argv[2:] or PARTS:
        PARTS[part](Path(sys.argv[1]))
