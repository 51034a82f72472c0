"""Several profiles side by side."""

from __future__ import annotations

from collections.abc import Sequence

from latentwatch.research.profile.figures import HEADLINES, ModelProfile

FEWEST_MODELS = 4  # with three, one order in three correlates perfectly by luck


def shared_tasks(profiles: Sequence[ModelProfile]) -> list[str]:
    return [name for name in profiles[0].tasks if all(name in profile.tasks for profile in profiles)]


def correlations(profiles: Sequence[ModelProfile]) -> dict[str, dict[str, float | None]]:
    """Spearman's, for each task and figure. None where either is the same for every model."""
    from scipy.stats import spearmanr

    def correlate(task: str, figure: str) -> float | None:
        scores, values = [found.tasks[task].score for found in profiles], [getattr(found, figure) for found in profiles]
        return float(spearmanr(scores, values).statistic) if len({*scores}) > 1 and len({*values}) > 1 else None

    tasks = shared_tasks(profiles) if len(profiles) >= FEWEST_MODELS else []
    return {task: {figure: correlate(task, figure) for figure in HEADLINES} for task in tasks}


def cautions(profiles: Sequence[ModelProfile]) -> list[str]:
    found = []
    if len({(profile.prompts.digest, *(row.tokens for row in profile.contexts)) for profile in profiles}) > 1:
        found.append("These were measured on different prompts or contexts, so their figures do not compare.")
    if shared_tasks(profiles):
        if len({profile.task_seed for profile in profiles}) > 1:
            found.append("Their tasks have different seeds.")
        if len(profiles) < FEWEST_MODELS:
            found.append(f"Correlations with the task scores need {FEWEST_MODELS} models.")
        elif len(profiles) < 8:
            found.append(f"With {len(profiles)} models, even a correlation near 1 can be luck.")
    return found
