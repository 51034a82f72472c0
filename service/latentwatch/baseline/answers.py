"""Names what can be wrong with an answer, and counts how often each app's healthy answers show it."""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

from latentwatch.apps import MAX_APPS, App, AppIndex, Prompt
from latentwatch.observation import ENTROPY_POSITIONS
from latentwatch.observation.answer import Answer, Ending, Sampling

Counts = dict[str, int]  # answers by symptom; baselines store these names
ALL = "all"
EMBEDDED = "embedded"  # answers of the embedded engine, whose limits and settings are not production's
MAX_SYMPTOMS = 256
MAX_UNPLACED = 10_000  # answers that wait for apps to be found

RARITY = 9.2  # a sound sampler reaches it in 1 of 10,000 answers at most
GREEDINESS = 4.3  # and this about as rarely
LOOP_TOKENS = 24  # fewer would take a table's rule or a row of zeros for a loop
REPETITION = 0.9
SHORT = (4, 8, 16, 32, 64)  # tokens
SETTINGS, NON_FINITE = "sampling settings", "non-finite"


class Symptom(NamedTuple):
    label: str
    what: str  # follows "About 2% of the last 900 answers"
    swing: float = 2.0  # times its usual rate, to which healthy traffic may take it, as it may a kind of request
    bound: float | None = None  # the rate on a sound server, where that is known without a baseline
    is_provoked: bool = False  # requests can bring it about, so those of a traffic incident are no evidence


_SYMPTOMS = {
    NON_FINITE: Symptom(NON_FINITE, "come from logits with NaN or infinity", bound=0.0),
    "empty": Symptom("empty", "end at their first token"),
    "improbable": Symptom("improbable tokens", "hold a token that the sampler should not have drawn", bound=1e-4),
    "forced stop": Symptom("cut", "end in a stop token that the sampler should not have drawn", bound=1e-4),
    "greedy": Symptom("sampler too greedy", "keep to likely tokens more than their temperature allows", bound=1e-4),
    "loop": Symptom("loop", "end in a loop", is_provoked=True),
    "repetitive": Symptom("loop", "end by repeating themselves", is_provoked=True),
    "limit": Symptom("cut", "are cut off at their limit of tokens", is_provoked=True),
    **{f"under {n}": Symptom("cut", f"stop before their {n}th token", 3.0, is_provoked=True) for n in SHORT},
}


def symptom(name: str) -> Symptom:
    return _SYMPTOMS.get(name) or Symptom(SETTINGS, f"are sampled with {name}")


def symptoms(answer: Answer, embedded: bool = False) -> list[str]:
    """Lists what an answer counts towards: ALL, its settings, and the first thing that is wrong with it."""
    faults = _faults(answer)
    if embedded and answer.ending == Ending.LIMIT and answer.tokens <= ENTROPY_POSITIONS:  # it was only a beginning
        faults = [name for name in faults if not symptom(name).is_provoked]
    return [ALL, *faults, *_settings(answer.sampling), *[EMBEDDED] * embedded]


def outcome(names: Sequence[str]) -> str:
    """Gives the label of what is wrong with an answer that has these symptoms. Being short is not wrong by itself."""
    first = names[1]
    return _SYMPTOMS[first].label if first in _SYMPTOMS and not first.startswith("under") else "sound"


def _faults(answer: Answer) -> list[str]:
    stopped = answer.ending == Ending.STOP
    if answer.non_finite:
        return [NON_FINITE]
    if stopped and answer.tokens == 1:
        return ["empty"]
    if answer.rarity >= RARITY:
        return ["forced stop" if answer.stop_is_rarest else "improbable"]
    if answer.greediness >= GREEDINESS:
        return ["greedy"]
    if stopped:  # what repeats and then stops by itself is no loop
        return [f"under {tokens}" for tokens in SHORT if answer.tokens < tokens]
    if answer.loop_tokens >= LOOP_TOKENS:
        return ["loop"]
    if answer.repetition >= REPETITION and answer.tokens >= 2 * LOOP_TOKENS:
        return ["repetitive"]
    return ["limit"] if answer.ending == Ending.LIMIT else []


@lru_cache(maxsize=1024)
def _settings(sampling: Sampling) -> tuple[str, ...]:
    """Rounds the settings, so that there are at most 150 names."""
    top_k = min(sampling.top_k, 1024).bit_length()

    def near(value: float, step: float, most: float) -> str:
        return f"{round(min(max(value, -most), most) / step) * step:.3g}"

    return (
        f"temperature {near(sampling.temperature, 0.1, 3)}",
        f"top_p {near(sampling.top_p, 0.05, 1)}",
        f"top_k {2 ** (top_k - 1)} to {2**top_k - 1}" if top_k else "no top_k",
        f"min_p {near(sampling.min_p, 0.05, 0.5)}",
        f"repetition_penalty {near(sampling.repetition_penalty, 0.05, 2)}",
        f"presence_penalty {near(sampling.presence_penalty, 0.25, 2)}",
        f"frequency_penalty {near(sampling.frequency_penalty, 0.25, 2)}",
    )


class Answered(NamedTuple):
    """One distinct request's answer."""

    app: str | Prompt  # its prompt, while no apps are known
    symptoms: list[str]


@dataclass
class AnswerSurvey:
    """Counts all answers of a time of learning. Rare symptoms need more of them than a baseline has requests."""

    counts: dict[str, Counts] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._unplaced: deque[tuple[Prompt, list[str]]] = deque(maxlen=MAX_UNPLACED)

    def add(self, answered: Answered) -> None:
        if isinstance(answered.app, Prompt):
            self._unplaced.append((answered.app, answered.symptoms))
        elif answered.app in self.counts or len(self.counts) < 2 * MAX_APPS:
            tally(self.counts.setdefault(answered.app, {}), answered.symptoms)

    def usual(self, apps: Sequence[App]) -> dict[str, Counts]:
        """Gives the counts of these apps, or without any, those of the whole stream under ""."""
        index, counts = AppIndex(apps), self.counts
        while self._unplaced:
            prompt, names = self._unplaced.popleft()
            tally(counts.setdefault(index.match(prompt).app, {}), names)
        if not apps:
            return {"": dict(sum(map(Counter, counts.values()), Counter()))} if counts else {}
        return {app.id: dict(counts[app.id]) for app in apps if app.id in counts}


def tally(counts: Counts, names: Iterable[str]) -> None:
    for name in names:
        counts[name] = counts.get(name, 0) + 1


def breaks_bound(name: str, counts: Counts) -> bool:
    """Tells whether answers that were taken for healthy show a symptom more often than a sound server would.

    A logits processor or a watermark of the server's own does that. No server has a reason for NaN.
    """
    bound = symptom(name).bound
    return bool(bound and counts.get(name, 0) > 1 + 3 * bound * counts.get(ALL, 0))


def doubts(apps: Mapping[str, Counts]) -> list[str]:
    """Gives a baseline's warnings about its answers."""
    broken = {name for counts in apps.values() for name in counts if breaks_bound(name, counts)}
    return [f"Some of its answers {symptom(name).what}, which now counts as normal." for name in sorted(broken)]


def check_counts(apps: Mapping[str, Counts]) -> None:
    for counts in apps.values():
        if len(counts) > MAX_SYMPTOMS or not all(0 <= count <= counts.get(ALL, 0) < 2**53 for count in counts.values()):
            raise ValueError("its counts of answers are out of range")
