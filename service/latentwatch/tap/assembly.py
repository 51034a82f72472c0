"""On the background thread: from the rows of many steps to each request's observation, and its answer's summary."""

from __future__ import annotations

import secrets
import time
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from latentwatch.observation import MAX_TEXT, Floats, LateAnswer, Layout, Observation, Sample, Source, Stream, app_name
from latentwatch.observation.answer import Answer, Ending, summarise
from latentwatch.observation.callers import caller_name
from latentwatch.observation.conversation import ConversationHints
from latentwatch.observation.marks import PromptMarker
from latentwatch.tap.health import Health
from latentwatch.tap.step import Capture, Item, Resumed, Rows, TappedRequest
from latentwatch.tap.words import WordReader
from latentwatch_kernels.entropy.columns import COLUMNS, ENTROPY, TOKEN

ROW_BYTES = 4 * COLUMNS
GLIMPSE = 256  # numbers of a state, from which it is told from zeros and from another
STALE_REQUESTS = 3.0  # that show the hooks to be silent; each sound request takes a tenth of one off the count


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
        self._stale = 0.0

    def add(self, item: Item) -> Iterator[Sample]:
        """Gives the observations and the late answers that a step's capture, or a request's end, completes."""
        if isinstance(item, Capture):
            yield from self._extend(item)
        elif isinstance(item, Resumed):
            self._rewind(*item)
        elif item.reached and not item.closed:
            yield from self._complete(item, Ending.ABORT)
        else:
            self._health.lose([item], "aborted")

    def _extend(self, capture: Capture) -> Iterator[Sample]:
        """Each sampled token is one more position. The rows of rejected drafts have no token, and are passed over."""
        statistics = np.zeros((0, COLUMNS), np.float32) if capture.statistics is None else capture.statistics.numpy()
        data, tokens = statistics.tobytes(), statistics[:, TOKEN].tolist()
        states = None if capture.states is None else capture.states.float().numpy()
        counts = None if capture.token_counts is None else capture.token_counts.tolist()
        observed_at, first_states, has_attention = (
            self._layout.entropy_positions,
            capture.first_states,
            capture.attention_rows,
        )
        for rows in capture.rows:
            request, index, first, accepted = rows
            if request.closed:
                continue
            if counts is not None:
                accepted = min(accepted, counts[index])
            elif accepted > 1 or (accepted and tokens[first] < 0):
                accepted = sum(token >= 0 for token in tokens[first : first + accepted])
            if has_attention:
                _add_attention(capture, rows, accepted)
            for slot in range(first, first + accepted):
                if states is not None and request in first_states:
                    self._add_state(request, states[first_states[request] + slot - first], int(tokens[slot]))
                request.statistics += data[slot * ROW_BYTES : (slot + 1) * ROW_BYTES]
                request.reached = reached = request.reached + 1
                # With async scheduling or drafts, the engine may run on past the stop token.
                if (stopped := tokens[slot] in request.stop_tokens) or reached == request.reach:
                    cut = Ending.LIMIT if reached == request.max_tokens else Ending.UNFINISHED
                    yield from self._complete(request, Ending.STOP if stopped else cut)
                    break
                if reached == observed_at and not request.observed:
                    yield from self._observe(request, None)

    def _add_state(self, request: TappedRequest, state: Floats, token: int) -> None:
        if request.reached in self._layout.state_positions:
            request.states.append(state)
        if request.tracing:
            request.tracing.states.append(state)
            request.tracing.tokens.append(token)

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
        request.answer_key = secrets.randbits(64) | 1 if request.whole and not answer else 0
        observation = Observation(
            self._stream_of(request),
            self._layout,
            states[:, -len(self._layout.layers) :],
            np.maximum(_statistics(request)[:, ENTROPY], 0),
            source=self._source,
            request_id=clip(request.public_id or request.id),
            time=time.time(),
            prompt_tokens=request.prompt_tokens,
            modality=request.modality,
            temperature=request.sampling.temperature,
            grammar=request.grammar,
            conversation=0 if canary else self._hints.hint(tokens),
            canary=canary,
            trace=request.tracing.finish(self._layout.layers, request.prompt_tokens) if request.tracing else None,
            app="" if canary else app_name(request.app),
            caller="" if canary else self._name_caller(request.caller),
            marks=self._marker.wording(prompt) if canary else self._marker.marks(tokens),
            dated=self._marker.is_dated(tokens),
            words=self._reader.words(prompt) if self._reader and not canary else (),
            cached_tokens=request.cached_tokens,
            answer=answer,
            answer_key=request.answer_key,
        )
        request.observed, request.states, request.prompt_token_ids, request.tracing = True, [], (), None
        yield observation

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


def _add_attention(capture: Capture, rows: Rows, accepted: int) -> None:
    tracing, span = rows.request.tracing, capture.attention_rows.get(rows.request)
    if tracing and span and not tracing.without_attention and capture.attention is not None:
        found = capture.attention[span].float().numpy()
        tracing.add_attention(found[: len(found) - rows.logit_rows + accepted], rows.request.prompt_tokens, accepted)
