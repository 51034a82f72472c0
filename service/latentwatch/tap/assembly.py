"""On the background thread: from the rows of many steps to each request's observation, and its answer's summary."""

from __future__ import annotations

import secrets
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import groupby, pairwise
from typing import NamedTuple

import numpy as np

from latentwatch.observation import MAX_TEXT, Floats, LateAnswer, Layout, Observation, Sample, Source, Stream, app_name
from latentwatch.observation.answer import Answer, Ending, summarise
from latentwatch.observation.callers import caller_name
from latentwatch.observation.conversation import ConversationHints
from latentwatch.observation.marks import PromptMarker
from latentwatch.observation.scan import Match
from latentwatch.observation.spots import Peak, spots_of
from latentwatch.tap.health import Health
from latentwatch.tap.matches import Matches
from latentwatch.tap.step import Capture, Item, Resumed, TappedRequest
from latentwatch.tap.words import WordReader
from latentwatch_kernels.entropy.columns import COLUMNS, ENTROPY, TOKEN

ROW_BYTES = 4 * COLUMNS
MAX_SCANNED_STREAMS = 256  # adapters
GLIMPSE = 256  # numbers of a state, from which it is told from zeros and from another
STALE_REQUESTS = 3.0  # that show the hooks to be silent; each sound request takes a tenth of one off the count


class Run(NamedTuple):
    """One request's positions in a capture."""

    slots: list[int]  # among the capture's rows
    tokens: list[int]
    statistics: bytes


class Assembler:
    def __init__(
        self,
        stream: Stream,
        source: Source,
        layout: Layout,
        health: Health,
        marker: PromptMarker | None = None,
        reader: WordReader | None = None,
        name_caller: Callable[[object], str] = caller_name,
    ) -> None:
        self._stream = stream
        self._source = source
        self._layout = layout
        self._health = health
        self._hints = ConversationHints()
        self._marker = marker or PromptMarker()
        self._reader = reader
        self._name_caller = name_caller
        self._matches = Matches(self._match, MAX_SCANNED_STREAMS)
        self._stale = 0.0

    def add(self, item: Item) -> Iterator[Sample]:
        """Gives the observations and the late answers that a capture completes."""
        if isinstance(item, Resumed):
            self._rewind(*item)
            return
        gathered: Floats = np.zeros(0, np.float32) if item.states is None else item.states.float().numpy()
        states: dict[int, Floats] = dict(zip(item.state_slots, gathered, strict=True))
        for request, rows_of_tail in item.tails.items():
            request.tail = gathered[rows_of_tail]
        self._matches.add(item)
        runs = _runs(item)
        for request, (rows, logit_rows) in item.attention.items():
            if (tracing := request.tracing) and not tracing.without_attention and not request.closed:
                accepted = len(runs[request].slots) if request in runs else 0
                found = rows.float().numpy()
                tracing.add_attention(found[: len(found) - logit_rows + accepted], request.prompt_tokens, accepted)
        for request, run in runs.items():
            if not request.closed:
                yield from self._extend(request, run, states)
        for request in item.ended:
            if request.reached and not request.closed:
                yield from self._complete(request, Ending.ABORT)
            else:
                self._health.lose([request], "aborted")

    def _extend(self, request: TappedRequest, run: Run, states: dict[int, Floats]) -> Iterator[Sample]:
        """Each token is one more position. With async scheduling or drafts, the engine may run on past the last."""
        layout, before = self._layout, request.reached
        tokens = run.tokens[: request.reach - before]
        if stops := request.stop_tokens.intersection(tokens):
            tokens = tokens[: min(map(tokens.index, stops)) + 1]
        request.reached = reached = before + len(tokens)
        request.statistics += run.statistics[: len(tokens) * ROW_BYTES]
        is_over = bool(stops) or reached == request.reach
        if not request.observed:
            kept = layout.state_positions
            request.states += [states[run.slots[at - before]] for at in kept if before <= at < reached]
            if request.tracing:
                traced = min(reached, layout.entropy_positions) - before
                request.tracing.states += [states[slot] for slot in run.slots[:traced]]
                request.tracing.tokens += tokens[:traced]
            if reached >= layout.entropy_positions + is_over:
                yield from self._observe(request, None)
        if is_over and not request.closed:
            cut = Ending.LIMIT if reached == request.max_tokens else Ending.UNFINISHED
            yield from self._complete(request, Ending.STOP if stops else cut)

    def _rewind(self, request: TappedRequest, generated: int) -> None:
        if generated < request.reached:
            request.reached = generated
            del request.statistics[generated * ROW_BYTES :], request.states[self._layout.states_within(generated) :]
            if request.tracing:
                del request.tracing.states[generated:], request.tracing.tokens[generated:]

    def _complete(self, request: TappedRequest, ending: Ending) -> Iterator[Sample]:
        answer = summarise(_statistics(request), ending, request.sampling) if request.whole else None
        if not request.observed:
            yield from self._observe(request, answer)
        elif answer:
            yield LateAnswer(self._stream_of(request), request.answer_key, answer)
        request.closed, request.statistics = True, bytearray()

    def _observe(self, request: TappedRequest, answer: Answer | None) -> Iterator[Observation]:
        states, prompt, canary = np.stack(request.states), request.prompt_token_ids, request.canary
        if self._is_stale(states):
            self._health.lose([request], "silent_hooks")
            return
        tokens = np.fromiter(prompt, np.int64, len(prompt))
        turns, has_layers = self._marker.turns(tokens), len(self._layout.layers) > 1
        request.answer_key = secrets.randbits(64) | 1 if request.whole and not answer else 0
        observation = Observation(
            self._stream_of(request),
            self._layout,
            states[:, -len(self._layout.layers) :],
            np.maximum(_statistics(request)[: self._layout.entropy_positions, ENTROPY], 0),
            source=self._source,
            request_id=clip(request.public_id or request.id),
            time=time.time(),
            prompt_tokens=request.prompt_tokens,
            modality=request.modality,
            temperature=request.sampling.temperature,
            grammar=request.grammar,
            conversation=0 if canary else self._hints.hint(tokens, turns),
            canary=canary,
            trace=request.tracing.finish(self._layout.layers, request.prompt_tokens) if request.tracing else None,
            app="" if canary else app_name(request.app),
            caller="" if canary else self._name_caller(request.caller),
            marks=self._marker.wording(prompt) if canary else self._marker.marks(tokens),
            template=() if canary else self._marker.template,
            numbers=() if canary else self._marker.numbers(tokens, turns),
            dated=self._marker.is_dated(tokens),
            words=self._reader.words(prompt) if self._reader and not canary else (),
            cached_tokens=request.cached_tokens,
            answer=answer,
            answer_key=request.answer_key,
            scan=self._matches.take(request) if has_layers and not canary else None,
            tail=request.tail if has_layers else None,
        )
        request.observed, request.states, request.prompt_token_ids, request.tracing = True, [], (), None
        yield observation

    def _match(self, request: TappedRequest, peaks: list[Peak], is_sampled: bool) -> Match:
        tokens, marker = np.array(request.prompt_token_ids, np.int64), self._marker
        names = (
            clip(request.public_id or request.id),
            is_sampled,
            self._name_caller(request.caller),
            app_name(request.app),
        )
        marks = marker.marks(tokens), marker.template, marker.numbers(tokens, marker.turns(tokens))
        return Match(spots_of(peaks, tokens, marker), *names, *marks)

    def _is_stale(self, states: Floats) -> bool:
        """Tells whether hooks missed a step, and gives up on their layers if that goes on.

        A hook that never runs leaves zeros. One that runs for prompts, but is not in the graph that decodes, leaves a
        row as it was while the final layer moves on.
        """
        if len(self._layout.layers) == 1:
            return False
        glimpses = states[:, :, :GLIMPSE]
        is_blank = not glimpses[:, :-1].any(axis=2).all()
        same = (glimpses[1:] == glimpses[:-1]).all(axis=2)
        is_stale = bool((same[:, :-1].all(axis=1) & ~same[:, -1]).any())
        self._stale = self._stale + 1 if is_stale else max(self._stale - 0.1, 0.0)
        if is_blank or self._stale >= STALE_REQUESTS:
            self._layout = replace(self._layout, layers=self._layout.layers[-1:])
            self._health.degrade("silent_hooks", "the layer hooks miss steps; only the final layer is watched.")
            return False
        return is_stale

    def _stream_of(self, request: TappedRequest) -> Stream:
        return replace(self._stream, adapter=clip(request.adapter)) if request.adapter else self._stream


def clip(text: str) -> str:
    """Clients and operators choose these names, and the wire takes only valid UTF-8 of a limited length."""
    return text[:MAX_TEXT].encode(errors="replace").decode()


def _statistics(request: TappedRequest) -> Floats:
    return np.frombuffer(bytes(request.statistics), np.float32).reshape(-1, COLUMNS)


def _runs(capture: Capture) -> dict[TappedRequest, Run]:
    """Sorts the rows of all steps by request at once. Those of rejected drafts have no token, and are passed over."""
    if capture.statistics is None:
        return {}
    numbers: dict[TappedRequest, int] = {}
    owners: list[int] = []
    for requests, steps in groupby(capture.steps):
        owners += [numbers.setdefault(request, len(numbers)) for request in requests] * len(list(steps))
    statistics = capture.statistics.numpy()
    keys = np.where(statistics[:, TOKEN] < 0, len(numbers), np.array(owners, np.int16))
    order = keys.argsort(kind="stable")
    ends, statistics = np.bincount(keys, minlength=len(numbers)).cumsum().tolist(), statistics[order]
    slots, tokens, data = order.tolist(), statistics[:, TOKEN].astype(int).tolist(), statistics.tobytes()
    return {
        request: Run(slots[start:end], tokens[start:end], data[start * ROW_BYTES : end * ROW_BYTES])
        for request, (start, end) in zip(numbers, pairwise([0, *ends]), strict=False)
    }
