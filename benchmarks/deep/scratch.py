"""PHi's own experiment at small scale: a model that is trained from scratch on automata, with the bottleneck in place.

The recipe was chosen on other seeds than the one that is reported.
"""

from __future__ import annotations

import random
import time
from dataclasses import asdict
from typing import Any

import numpy as np
import torch

from benchmarks.deep.automata import CONDITIONS, Problems, counting_losses
from benchmarks.deep.learner import Recipe, train, untrained
from benchmarks.deep.parts import CACHE
from benchmarks.deep.statistics import estimate, mean, partial_correlation
from latentwatch.engines.tracing import Exchange, traces
from latentwatch.research.signals.lens import Lens
from latentwatch.research.signals.phi import RUN
from latentwatch.research.signals.unembedding import Unembedding
from latentwatch.research.training.lens import train_lens
from latentwatch.research.training.loop import Schedule
from latentwatch.research.training.phi import Inserted, next_token_losses
from latentwatch.research.training.text import Text

SEED = 0
NEW, OTHER = 3000, 200  # problems of new automata, and of each other condition
COUNTED = 500  # of the new ones
LENS_STEPS = 300
BATCH = 20
SIGNALS = ("phi", "phi_in_runs", "divergence")


def paper_experiment(_: object, recipe: Recipe = Recipe(), seed: int = SEED) -> dict[str, Any]:  # noqa: B008
    problems, rng = Problems(recipe.length, random.Random(seed)), random.Random(f"test {seed}")
    inserted, minutes = _trained(recipe, problems, seed)
    lens = _lens(inserted, problems, recipe, random.Random(f"lens {seed}"))
    drawn = {name: [problems.draw(name, rng) for _ in range(NEW if "new" in name else OTHER)] for name in CONDITIONS}
    noisy = [problems.draw("new automata", rng, recipe.noise) for _ in range(NEW)]
    scores = {name: _scores(inserted, lens, some) for name, some in drawn.items()}
    new, counted = scores["new automata"], [tokens for tokens, _ in drawn["new automata"][:COUNTED]]
    with_noise = _scores(inserted, lens, noisy)

    def correlation(found: dict[str, np.ndarray], signal: str, *given: str) -> list[float]:
        return estimate(partial_correlation, np.column_stack([found[key] for key in ("complexity", signal, *given)]))

    return {
        "partial_correlation": correlation(new, "phi", "loss"),
        "partial_correlations": {signal: correlation(new, signal, "loss") for signal in SIGNALS},
        "with_noise": {signal: correlation(with_noise, signal, "loss") for signal in SIGNALS},
        "correlations": {signal: correlation(new, signal) for signal in (*SIGNALS, "loss")},
        "conditions": {name: {key: mean(found[key]) for key in (*SIGNALS, "loss")} for name, found in scores.items()},
        "learning": {
            "first tenth": mean(new["first"][:COUNTED]),
            "last tenth": mean(new["last"][:COUNTED]),
            "counting": {
                order: mean([np.mean(counting_losses(tokens, order)[-recipe.length // 10 :]) for tokens in counted])
                for order in (1, 2, 3)
            },
        },
        "problems": {name: len(some) for name, some in drawn.items()},
        "recipe": asdict(recipe),
        "seed": seed,
        "minutes": minutes,
    }


def _trained(recipe: Recipe, problems: Problems, seed: int) -> tuple[Inserted, float]:
    """Gives the CPU minutes of its training too. Delete the kept weights to train anew."""
    inserted, path = untrained(recipe, problems, seed), CACHE / f"scratch-{seed}.pt"
    both = torch.nn.ModuleList([inserted.model.network, inserted.bottleneck])
    if not path.exists():
        started = time.process_time()
        train(inserted, recipe, problems, seed)
        torch.save((both.state_dict(), (time.process_time() - started) / 60), path)
    weights, minutes = torch.load(path, weights_only=True)
    both.load_state_dict(weights)
    return inserted, minutes


def _lens(inserted: Inserted, problems: Problems, recipe: Recipe, rng: random.Random) -> Lens:
    text = Text(
        problems.batch([100 * count for count in recipe.mix], recipe.noise, rng), problems.batch(recipe.mix, 0, rng)
    )
    with inserted.in_place(0):
        trained = train_lens(inserted.model, text, Schedule(LENS_STEPS, 4, 1.0, CACHE / "scratch-lens.checkpoint"))
    (CACHE / "scratch-lens.checkpoint").unlink(missing_ok=True)
    return Lens(trained, Unembedding.of(inserted.model.network))


@torch.no_grad()
def _scores(inserted: Inserted, lens: Lens, drawn: list[tuple[list[int], float]]) -> dict[str, np.ndarray]:
    """Means over each whole problem. `phi_in_runs` restarts the prior as a live trace must."""
    rows, depth = [], inserted.model.config.num_hidden_layers
    for seed, tokens in enumerate(torch.tensor([tokens for tokens, _ in drawn]).split(BATCH)):
        found, tenth = inserted.run(tokens, seed, run=tokens.shape[1]), tokens.shape[1] // 10
        noise = torch.randn(found.surprise.shape + found.posterior.mean.shape[2:], generator=torch.manual_seed(seed))
        losses = next_token_losses(found.logits, tokens)
        with inserted.in_place(seed):
            traced = dict(traces(inserted.model, [Exchange(row[:1], row[1:]) for row in tokens.tolist()], (0, depth)))
        columns = {
            "phi": found.surprise,
            "phi_in_runs": inserted.bottleneck.surprise(found.posterior, found.posterior.draw(noise), RUN),
            "divergence": torch.stack([lens.trajectory(traced[row]).divergence[0] for row in range(len(tokens))]),
            "loss": losses,
            "first": losses[:, :tenth],
            "last": losses[:, -tenth:],
        }
        rows.append({name: values.mean(1) for name, values in columns.items()})
    means = {name: torch.cat([row[name] for row in rows]).double().numpy() for name in rows[0]}
    return means | {"complexity": np.array([complexity for _, complexity in drawn])}
