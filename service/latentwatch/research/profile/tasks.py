"""Puts the two diagnostic tasks to a model, greedily, and scores them."""

from __future__ import annotations

import math
import random
from collections.abc import Sequence
from functools import partial
from statistics import fmean
from typing import NamedTuple

from latentwatch.engines.loading import LoadedModel
from latentwatch.engines.tracing import origin_of
from latentwatch.errors import InputError
from latentwatch.research.profile import ambiguity, patterns
from latentwatch.research.profile.figures import MeanTrajectory, ModelProfile, TaskScore
from latentwatch.research.profile.replies import Progress, mean_trajectories, replies
from latentwatch.research.signals.lens import Lens
from latentwatch.research.signals.unembedding import Unembedding


class _Outcome(NamedTuple):
    scores: dict[str, TaskScore]
    trajectories: dict[str, MeanTrajectory]


def add_tasks(
    profile: ModelProfile,
    model: LoadedModel,
    items: int,
    seed: int,
    lens: Lens | None = None,
    on_progress: Progress = lambda _: None,
) -> None:
    """Adds the scores, and the answers' trajectories: through this tuned lens, or else through the logit lens."""
    if not 1 <= items <= ambiguity.MAX_ITEMS:
        raise InputError(f"A task has 1 to {ambiguity.MAX_ITEMS} items, not {items}.")
    tasks, reader = {"ambiguity_choice": _ambiguity, "patterns_exact": _patterns}, lens or _logit_lens(model)
    outcomes = {name: task(model, items, seed, reader, on_progress) for name, task in tasks.items()}
    profile.tasks = {name: score for found in outcomes.values() for name, score in found.scores.items()}
    profile.task_seed, profile.tuned_lens = seed, lens is not None
    profile.trajectories = {task: found.trajectories for task, found in outcomes.items() if found.trajectories}


def _logit_lens(model: LoadedModel) -> Lens | None:
    try:
        return Lens.untuned(origin_of(model), Unembedding.of(model.network))
    except InputError:  # the model has no final norm, and its scores are still worth having
        return None


def _ambiguity(model: LoadedModel, count: int, seed: int, lens: Lens | None, on_progress: Progress) -> _Outcome:
    def choice(text: str, opening: str = "") -> str:
        return ambiguity.parse(opening + text)[1]

    opening, items = ambiguity.generate(count, seed)
    prompts, statuses, choices, paths = [model.tokenize(opening + item.question) for item in items], [], [], []
    for reply in replies(model, prompts, ambiguity.ANSWER_TOKENS, on_progress):
        statuses.append(ambiguity.parse(reply.text)[0])
        choices.append(choice(reply.text))
        paths.append(reply.trajectory(lens, choice) if lens else None)
    unread, second_choice = (
        [n for n, found in enumerate(choices) if not found],
        partial(choice, opening=ambiguity.FORCED),
    )
    forced = model.tokenizer(ambiguity.FORCED, add_special_tokens=False).input_ids
    for n, reply in zip(unread, replies(model, [prompts[n] + forced for n in unread], 2), strict=True):
        choices[n], paths[n] = second_choice(reply.text), reply.trajectory(lens, second_choice) if lens else None
    right = [found == item.choice for found, item in zip(choices, items, strict=True)]
    statuses_right = [found == item.status for found, item in zip(statuses, items, strict=True)]
    scores = {"ambiguity_choice": _score(right, 0.5), "ambiguity_status": _score(statuses_right, 0.5)}
    return _Outcome(scores, mean_trajectories(paths, right))


def _patterns(model: LoadedModel, count: int, seed: int, lens: Lens | None, on_progress: Progress) -> _Outcome:
    opening, items = patterns.generate(count, seed)
    prompts, pairs, paths = [model.tokenize(opening + item.question, chat=False) for item in items], [], []
    for reply, item in zip(replies(model, prompts, patterns.ANSWER_TOKENS, on_progress), items, strict=True):
        pairs.append((patterns.parse(reply.text, item), item.gold))
        paths.append(reply.trajectory(lens, partial(patterns.parse, item=item)) if lens else None)
    rng, right = random.Random(0), [found == gold for found, gold in pairs]
    guesses = [("".join(rng.choices(item.alphabet, k=len(item.gold))), item.gold) for item in items * 100]
    overlaps, by_chance = ([patterns.overlap(*pair) for pair in some] for some in (pairs, guesses))
    scores = {
        "patterns_exact": _score(right, fmean(len(item.alphabet) ** -len(item.gold) for item in items)),
        "patterns_f1": _score(overlaps, fmean(by_chance)),
    }
    return _Outcome(scores, mean_trajectories(paths, right))


def _score(marks: Sequence[float], chance: float) -> TaskScore:
    """With Wilson's 95% interval, which for marks between 0 and 1 errs on the wide side."""
    mean, spread = fmean(marks), 1.96**2 / len(marks)
    centre, reach = mean + spread / 2, math.sqrt(spread * mean * (1 - mean) + spread**2 / 4)
    return TaskScore(
        score=mean, low=(centre - reach) / (1 + spread), high=(centre + reach) / (1 + spread), chance=chance
    )
