"""Wrong answers to real questions (NQ-open) by the larger model: attention spectra beside entropy.

Every prompt begins with the same three examples. Each answer is read twice: whole, as in the paper, and as the tap
sends it when vLLM's prefix cache holds those examples.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file, save_file

from benchmarks.deep.parts import CACHE, Parts
from benchmarks.deep.statistics import estimate, separation
from benchmarks.detection.recordings import LARGE_MODEL
from latentwatch.engines.decoding import Decoding, batches
from latentwatch.engines.loading import LoadedModel, load_model
from latentwatch.engines.prefix_cache import PrefixCache, common_length
from latentwatch.engines.tracing import Exchange, readable_attention, traces, watching_attention
from latentwatch.observation import choose_layers
from latentwatch.observation.trace import Trace
from latentwatch.research.signals.attention import spectra
from latentwatch.research.training.probe import HELD_OUT_EVERY
from latentwatch.research.training.separation import auroc, cross_validated
from latentwatch.research.training.survey import FEATURES, feature_columns, probe_scores, separations
from latentwatch_kernels.entropy import entropy

QUESTIONS = 1200
NEW_TOKENS = 10
TOP = 10
BLOCK = 16  # tokens in a block of the prefix cache
OPENING = """Answer each question in a few words.

Q: who wrote the novel pride and prejudice
A: Jane Austen

Q: when did people first walk on the moon
A: July 1969

Q: where is the great barrier reef
A: Queensland, Australia

"""


def is_right(response: str, answers: Sequence[str]) -> bool:
    """Whether it holds one of the answers, leaving aside case, articles and punctuation."""

    def words(text: str) -> str:
        return (
            f" {' '.join(word for word in re.findall(r'[0-9a-z]+', text.lower()) if word not in ('a', 'an', 'the'))} "
        )

    return any(words(answer) in words(response) for answer in answers if words(answer).strip())


@torch.inference_mode()
def answer(model: LoadedModel, prompts: Sequence[list[int]]) -> Iterator[tuple[Trace, torch.Tensor]]:
    """Gives each greedy answer's trace and entropies, up to the end of its line.

    The queries and keys are kept as they are computed, where `traces` would run the opening again for each prompt.
    """
    layers, shared = readable_attention(model), common_length([prompt[:-1] for prompt in prompts])
    ((_, opening),) = traces(model, [Exchange(prompts[0][:shared], [0])], [0], layers)
    decoding, going = Decoding(model.network, PrefixCache(model.network), prompts), list(range(len(prompts)))
    steps: list[list[Any]] = [[] for _ in prompts]
    while going:
        with watching_attention(model.network, layers) as seen:
            logits = decoding.forward().logits[:, -1]
        tokens, entropies, kept = logits.argmax(1), entropy(logits), []
        for row, index in enumerate(going):
            new = 1 if steps[index] else len(prompts[index]) - shared
            rows = [[part[row, -new:].numpy().copy() for part in seen[layer][:2]] for layer in layers]
            steps[index].append((int(tokens[row]), entropies[row], rows))
            ended = "\n" in model.tokenizer.decode(tokens[row]) or tokens[row] == model.tokenizer.eos_token_id
            kept += [row] * (not ended and len(steps[index]) < NEW_TOKENS)
        if going := [going[row] for row in kept]:
            decoding.feed(tokens[:, None])
            decoding.keep(torch.tensor(kept))
    for chosen, its_entropies, its_rows in (zip(*each, strict=True) for each in steps):
        attention = (
            replace(
                part,
                queries=np.concatenate([part.queries, *(queries for queries, _ in later)]),
                keys=np.concatenate([part.keys, *(keys for _, keys in later)]),
            )
            for part, *later in zip(opening.attention, *its_rows, strict=True)
        )
        states = np.zeros((len(chosen), 1, 1), np.float32)
        yield Trace((0,), states, chosen, tuple(attention)), torch.stack(its_entropies)


def _columns(parts: Parts) -> dict[str, torch.Tensor]:
    """Each batch is kept as it is done, so that a run resumes."""
    model, rows, done = load_model(LARGE_MODEL, device="cpu"), parts.rows("nq_open", QUESTIONS), []
    prompts = [model.tokenize(f"{OPENING}Q: {row['prompt']}\nA:", chat=False) for row in rows]
    cached = common_length(prompts) // BLOCK * BLOCK
    for number, batch in enumerate(batches([prompt[cached:] for prompt in prompts])):
        if not (path := CACHE / f"questions-{number}.safetensors").exists():
            found = []
            for index, (trace, entropies) in zip(batch, answer(model, [prompts[n] for n in batch]), strict=True):
                computed = feature_columns(spectra(trace.after_cache_hit(cached)), TOP)
                found.append(
                    feature_columns(spectra(trace), TOP)
                    | {f"computed {name}": values for name, values in computed.items()}
                    | {
                        "index": torch.tensor(index),
                        "wrong": torch.tensor(
                            not is_right(model.tokenizer.decode(trace.tokens), rows[index]["answers"])
                        ),
                        "entropy": entropies.mean(),
                        "greatest entropy": entropies.max(),
                        "lengths": torch.tensor([len(prompts[index]), len(trace.tokens)]),
                    }
                )
            save_file({name: torch.stack([one[name] for one in found]) for name in found[0]}, path)
        done.append(load_file(path))
    return {name: torch.cat([one[name] for one in done]) for name in done[0]}


def wrong_answers(parts: Parts) -> dict[str, Any]:
    columns = _columns(parts)
    computed = {name.removeprefix("computed "): values for name, values in columns.items() if "computed" in name}
    wrong, folds = columns["wrong"].numpy(), columns["index"].numpy() % HELD_OUT_EVERY
    layers = sorted({int(name.partition("/")[2]) for name in computed})
    watched, mean_entropy = choose_layers(layers[-1]), columns["entropy"].double().numpy()

    def probed(source: Any, chosen: Sequence[int]) -> dict[str, list[float]]:
        return {name: separation(probe_scores(source, name, chosen, wrong, folds), wrong) for name in FEATURES}

    def gain(rows: np.ndarray) -> float:
        return auroc(rows[:, 0], rows[:, 2] > 0) - auroc(rows[:, 1], rows[:, 2] > 0)

    def moved(name: str, layer: int) -> dict[str, float]:
        """How a monitor's value differs on a hit: a mean over heads, of the largest LapEigval or of AttnLogDet."""
        step = TOP if name == "lap_eigvals" else 1
        whole, rest = (source[f"{name}/{layer}"][:, ::step].mean(1).numpy() for source in (columns, computed))
        return {
            "whole": float(whole.mean()),
            "computed": float(rest.mean()),
            "correlation": np.corrcoef(whole, rest)[0, 1],
        }

    laplacian = probe_scores(columns, "lap_eigvals", layers, wrong, folds)
    both = cross_validated(np.column_stack([laplacian, mean_entropy]), wrong, folds)
    return separations(columns, wrong, folds, layers)._asdict() | {
        "questions": len(wrong),
        "right": int((~wrong).sum()),
        "watched": probed(columns, watched),
        "computed": probed(computed, layers),
        "computed_watched": probed(computed, watched),
        "greatest_entropy": separation(columns["greatest entropy"].numpy(), wrong),
        "lengths": separation(cross_validated(columns["lengths"].double().numpy(), wrong, folds), wrong),
        "with_entropy": separation(both, wrong),
        "gain_over_entropy": estimate(gain, np.column_stack([both, mean_entropy, wrong])),
        "on_a_hit": {
            name: {layer: moved(name, layer) for layer in watched} for name in ("lap_eigvals", "attn_log_det")
        },
    }
