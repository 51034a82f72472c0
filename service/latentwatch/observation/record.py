"""The record that crosses every boundary: one sampled request as the model saw it.

Position 0 is the last prompt token and position k the k-th generated token. The engine computes these whatever its
prefix cache holds, so a warm cache cannot look like drift.
"""

from __future__ import annotations

import math
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from latentwatch.errors import InputError
from latentwatch.observation.answer import Answer
from latentwatch.observation.scan import TAIL_TOKENS, Scan
from latentwatch.observation.trace import DEEP_SIGNALS, TAP_CAUSES, Measurement, Trace

Floats = NDArray[np.float32]

STATE_POSITIONS = (0, 2, 4, 6)
ENTROPY_POSITIONS = 32
APP_ARGUMENT = "latentwatch_app"  # in a request's `vllm_xargs`, the name of its app
CALLER_ARGUMENT = "latentwatch_caller"  # and who sent it

MAX_LAYERS = 16
MAX_HIDDEN_SIZE = 32_768
MAX_JOINED_SIZE = 65_536  # layers times hidden size
MAX_STATE_POSITIONS = 8
MAX_ENTROPY_POSITIONS = 256
MAX_TEXT = 256  # characters in a name or an id
MAX_APP_NAME = 64  # characters that the tap and `record` keep
MAX_MARKS = 1024
MAX_TEMPLATE_MARKS = 256
MAX_NUMBERS = 48
MAX_WORDS = 64
MAX_WORD_LENGTH = 24  # characters
WORD_BYTES = 192  # the most that one takes in memory
MARK_BYTES = 40
MAX_STATE = 1e12  # beyond this, squares overflow float32
MAX_TIME = 1e11  # seconds; dates beyond it cannot be printed
MAX_ENTROPY = 20.0  # nats: uniform over 485 million tokens


class InvalidObservation(InputError):
    """An observation that must not reach the statistics. `reason` is one of a few words, fit for a metric label."""

    def __init__(self, reason: str, message: str) -> None:
        super().__init__(message)
        self.reason = reason


@dataclass(frozen=True, slots=True, order=True)
class Stream:
    """The unit that has a baseline."""

    model: str
    revision: str = ""
    adapter: str = ""
    role: str = ""

    @property
    def family(self) -> Stream:
        """What all revisions of this stream have in common."""
        return Stream(self.model, "", self.adapter, self.role)

    def __str__(self) -> str:
        details = ", ".join(part for part in (self.revision, self.adapter, self.role) if part)
        return f"{self.model} ({details})" if details else self.model


@dataclass(frozen=True, slots=True, order=True)
class Source:
    pod: str = ""
    engine: str = "0"


EMBEDDED_SOURCE = Source("embedded")


@dataclass(frozen=True, slots=True)
class Layout:
    """Where the tap looks. Layer n is the output of the n-th block; the last one is taken after the final norm."""

    layers: tuple[int, ...]
    hidden_size: int
    state_positions: tuple[int, ...] = STATE_POSITIONS
    entropy_positions: int = ENTROPY_POSITIONS

    def __post_init__(self) -> None:
        if not 1 <= len(self.layers) <= MAX_LAYERS or not _ascending(self.layers):
            raise InvalidObservation("layout", f"The layers must be 1 to {MAX_LAYERS} ascending numbers.")
        if not 2 <= self.hidden_size <= MAX_HIDDEN_SIZE or self.joined_size > MAX_JOINED_SIZE:
            raise InvalidObservation(
                "size",
                f"{len(self.layers)} layers of hidden size {self.hidden_size} are outside the limits "
                f"(2 to {MAX_HIDDEN_SIZE} a layer, {MAX_JOINED_SIZE} in all).",
            )
        positions = self.state_positions
        if not (
            1 <= len(positions) <= MAX_STATE_POSITIONS
            and positions[0] == 0
            and _ascending(positions)
            and positions[-1] < self.entropy_positions <= MAX_ENTROPY_POSITIONS
        ):
            raise InvalidObservation(
                "layout",
                f"State positions must be up to {MAX_STATE_POSITIONS} numbers ascending from 0, "
                f"all among the entropy positions (at most {MAX_ENTROPY_POSITIONS}).",
            )

    @property
    def joined_size(self) -> int:
        return len(self.layers) * self.hidden_size

    def states_within(self, positions: int) -> int:
        """How many states a request has once it has reached this many positions."""
        return bisect_left(self.state_positions, positions)


@dataclass(frozen=True, slots=True, eq=False, repr=False)  # no repr: states are as secret as prompts
class Observation:
    stream: Stream
    layout: Layout
    states: Floats  # [state positions reached, layers, hidden size]
    entropies: Floats  # [positions reached], in nats
    source: Source = Source()
    request_id: str = ""
    time: float = 0.0
    prompt_tokens: int = 0
    modality: str = "text"
    temperature: float = 0.0
    grammar: bool = False
    conversation: int = 0  # equal for the turns of one conversation; 0 is unknown
    canary: str = ""  # for a canary, the name of its prompt
    trace: Trace | None = None  # until the deep signals have read it
    measurements: tuple[Measurement, ...] = ()  # from then on
    app: str = ""  # the name that the caller gave, if any
    marks: tuple[int, ...] = ()  # hashes of the prompt's phrases, by which its app is found
    template: tuple[int, ...] = ()  # the marks that the model's chat template makes by itself
    numbers: tuple[int, ...] = ()  # checks of the first numbers that are no dates, which marks do not see
    dated: bool = False  # its first turn holds a date or the like, which marks do not see
    words: tuple[str, ...] = ()  # opt-in: of the prompt's latest turn, unordered. They are never stored
    cached_tokens: int = 0  # of the prompt, that the prefix cache held
    answer: Answer | None = None  # where the request was followed to its end
    answer_key: int = 0  # while it is still being followed, that of the LateAnswer to come
    caller: str = ""  # who sent it. It plays no part in detection
    scan: Scan | None = None  # where the tap has signatures of tokens
    tail: Floats | None = None  # for an example, the states of the tokens before its prompt's last

    @property
    def generated_tokens(self) -> int:
        """Counted up to the layout's entropy positions, where the observation ends."""
        return len(self.entropies)

    @property
    def size(self) -> int:
        """Bytes of its arrays, words and matches."""
        size = self.states.nbytes + (self.trace.size if self.trace else 0) + WORD_BYTES * len(self.words)
        size += MARK_BYTES * sum(len(match.marks) for match in self.scan.matches) if self.scan else 0
        return size + (0 if self.tail is None else self.tail.nbytes)

    def validate(self) -> None:
        """Raise InvalidObservation unless this is fit for the statistics."""
        stream, layout, reached = self.stream, self.layout, self.entropies.size
        texts = (stream.model, stream.revision, stream.adapter, stream.role, self.source.pod, self.source.engine)
        names = (*texts, self.request_id, self.modality, self.canary, self.app, self.caller)
        if not stream.model or max(map(len, names)) > MAX_TEXT:
            raise InvalidObservation("text", f"The model needs a name, and no name may pass {MAX_TEXT} characters.")
        if len(self.marks) > MAX_MARKS:
            raise InvalidObservation("size", f"A prompt may have at most {MAX_MARKS} marks.")
        if len(self.template) > MAX_TEMPLATE_MARKS or len(self.numbers) > MAX_NUMBERS:
            limits = f"{MAX_TEMPLATE_MARKS} marks of its template, and {MAX_NUMBERS} numbers"
            raise InvalidObservation("size", f"A prompt may have at most {limits}.")
        if self.words and not _are_words(self.words):
            limits = f"{MAX_WORDS} words, each of 1 to {MAX_WORD_LENGTH} characters without a space"
            raise InvalidObservation("size", f"A prompt may have at most {limits}.")
        if self.states.dtype != np.float32 or self.entropies.dtype != np.float32:
            raise InvalidObservation("dtype", "States and entropies must be float32.")
        if self.entropies.ndim != 1 or not 1 <= reached <= layout.entropy_positions:
            raise InvalidObservation("shape", f"There must be 1 to {layout.entropy_positions} entropies.")
        expected = (layout.states_within(reached), len(layout.layers), layout.hidden_size)
        if self.states.shape != expected:
            raise InvalidObservation("shape", f"States have shape {self.states.shape}, not {expected}.")
        with np.errstate(over="ignore", invalid="ignore"):
            squares = squared_lengths(self.states).ravel().tolist()
        entropies = self.entropies.tolist()  # on so few numbers, Python is faster than NumPy
        if not sum(squares) < MAX_STATE**2 or not math.isfinite(sum(entropies)):
            raise InvalidObservation("non_finite", "States or entropies hold NaN, infinity or an overflowing value.")
        if min(squares) == 0:
            raise InvalidObservation("zero", "A layer's state is all zeros, so the tap is not seeing that layer.")
        known_time = 0 <= self.time < MAX_TIME
        if not (0 <= min(entropies) <= max(entropies) <= MAX_ENTROPY and known_time and 0 <= self.temperature < 1e6):
            raise InvalidObservation("range", "An entropy, the time or the temperature is out of range.")
        if self.answer:
            _validate_answer(self.answer)
        if self.scan and not self.scan.is_sound(MAX_TEXT, MAX_MARKS):
            raise InvalidObservation("size", "The scan has too many matches, or one of them passes a limit.")
        if (tail := self.tail) is not None and not (
            len(tail) < TAIL_TOKENS and tail.shape[1:] == expected[1:] and np.abs(tail).max() < MAX_STATE
        ):
            raise InvalidObservation("shape", "An example's last tokens do not fit its layout, or are not finite.")
        if self.trace or self.measurements:
            self._validate_deep_parts()

    def _validate_deep_parts(self) -> None:
        trace, layout = self.trace, self.layout
        if len(self.measurements) > len(DEEP_SIGNALS) or not all(found.is_sound() for found in self.measurements):
            raise InvalidObservation("trace", "A deep signal's measurement has an unknown name or is out of range.")
        if trace and not (
            trace.states.shape == (self.generated_tokens, len(layout.layers), layout.hidden_size)
            and len(trace.tokens) == self.generated_tokens
            and len(trace.attention) <= MAX_LAYERS
            and all(part.is_sound() for part in trace.attention)
            and trace.without_attention in TAP_CAUSES
        ):
            raise InvalidObservation("trace", "The trace does not fit its observation, or passes a limit.")


@dataclass(frozen=True, slots=True)
class LateAnswer:
    """The summary of an answer that went on after its observation had been sent."""

    stream: Stream
    key: int  # random, since clients choose their requests' ids and may repeat them
    answer: Answer

    @property
    def size(self) -> int:
        """It has no arrays."""
        return 0

    def validate(self) -> None:
        stream = self.stream
        if max(map(len, (stream.model, stream.revision, stream.adapter, stream.role))) > MAX_TEXT:
            raise InvalidObservation("text", f"No name may pass {MAX_TEXT} characters.")
        _validate_answer(self.answer)


Sample = Observation | LateAnswer  # what a tap sends


def squared_lengths(values: Floats) -> Floats:
    """Along the last axis. As a product of matrices it goes to BLAS, which is several times as fast as einsum."""
    return (values[..., None, :] @ values[..., None])[..., 0, 0]


def choose_layers(depth: int, wanted: Sequence[int] = ()) -> tuple[int, ...]:
    """The wanted layers (by default those at 1/4, 1/2 and 3/4 of the depth) and always the final one."""
    for layer in wanted:
        if not 1 <= layer <= depth:
            raise InputError(f"Layer {layer} does not exist: this model has layers 1 to {depth}.")
    return tuple(sorted({*(wanted or (max(1, round(depth * quarter / 4)) for quarter in (1, 2, 3))), depth}))


def revision_name(commit: str | None, dtype: str, quantization: str | None) -> str:
    """A stream's revision, spelt the same by every engine."""
    return "-".join(filter(None, ((commit or "local")[:12], dtype.removeprefix("torch."), quantization)))


def app_name(given: object) -> str:
    """Returns a caller's name for its app, made fit for the wire.

    What is neither text nor a whole number is ignored.
    """
    is_name = isinstance(given, str) or (type(given) is int and abs(given) < 2**64)
    return "".join(filter(str.isprintable, str(given)[:MAX_APP_NAME])).strip() if is_name else ""


def _validate_answer(answer: Answer) -> None:
    if not answer.is_sound():
        raise InvalidObservation("range", "A figure in an answer's summary is out of range.")


def _are_words(words: Sequence[str]) -> bool:
    return len(words) <= MAX_WORDS and max(map(len, words)) <= MAX_WORD_LENGTH and " ".join(words).split() == [*words]


def _ascending(numbers: Sequence[int]) -> bool:
    return all(a < b for a, b in pairwise(numbers))
