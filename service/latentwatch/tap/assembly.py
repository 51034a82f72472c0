"""On the background thread: from the rows of many steps to one observation for each request."""

from __future__ import annotations

import time
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from latentwatch.conversation import ConversationHints
from latentwatch.marks import PromptMarker
from latentwatch.observation import MAX_TEXT, Layout, Observation, Source, Stream, app_name
from latentwatch.tap.health import Health
from latentwatch.tap.step import Capture, Request
from latentwatch.tap.words import WordReader


class Assembler:
    def __init__(
        self,
        stream: Stream,
        source: Source,
        layout: Layout,
        health: Health,
        marker: PromptMarker | None = None,
        reader: WordReader | None = None,
    ) -> None:
        self._stream = stream
        self._source = source
        self._layout = layout
        self._health = health
        self._hints = ConversationHints()
        self._marker = marker or PromptMarker()
        self._reader = reader
        self._checked = False

    def add(self, item: Capture | Request) -> Iterator[Observation]:
        """The observations that a step's capture, or a request's end, completes."""
        for request in self._extend(item) if isinstance(item, Capture) else [item]:
            if request.closed:
                continue
            if request.entropies:
                yield self._observation(request)
            else:
                self._health.drop("aborted")
            request.closed, request.states, request.prompt_token_ids, request.tracing = True, [], (), None

    def _extend(self, capture: Capture) -> Iterator[Request]:
        """Each sampled token is one more position. The rows of rejected drafts have no token, and are passed over."""
        assert capture.tokens is not None
        entropies, tokens = capture.entropies.tolist(), capture.tokens.numpy()
        states = None if capture.states is None else capture.states.float().numpy()
        counts = (tokens >= 0).sum(axis=1) if capture.token_counts is None else capture.token_counts.numpy()
        for request, index, count, first_entropy, first_state, attention in capture.rows:
            accepted, tracing = 0 if request.closed else min(count, counts[index]), request.tracing
            if tracing and attention and not tracing.without_attention and capture.attention is not None:
                rows = capture.attention[attention].float().numpy()
                tracing.add_attention(rows[: len(rows) - count + accepted], request.prompt_tokens, accepted)
            for offset in range(accepted):
                if (kept := len(request.entropies) in self._layout.state_positions) or tracing:
                    assert states is not None
                    assert first_state is not None
                    state = states[first_state + offset].copy()
                    request.states += [state] * kept
                    if tracing:
                        tracing.states.append(state)
                        tracing.tokens.append(int(tokens[index, offset]))
                request.entropies.append(max(entropies[first_entropy + offset], 0.0))
                # With async scheduling or drafts, the engine may run on past the stop token.
                if len(request.entropies) == request.max_tokens or tokens[index, offset] in request.stop_tokens:
                    yield request
                    break

    def _observation(self, request: Request) -> Observation:
        states = np.stack(request.states)
        if not self._checked:
            self._checked = True
            if not states[0, :-1].any(axis=1).all():
                self._layout = replace(self._layout, layers=self._layout.layers[-1:])
                self._health.degrade("silent_hooks", "the layer hooks copy nothing; only the final layer is watched.")
        return Observation(
            replace(self._stream, adapter=clip(request.adapter)),
            self._layout,
            states[:, -len(self._layout.layers) :],
            np.array(request.entropies, np.float32),
            source=self._source,
            request_id=clip(request.id),
            time=time.time(),
            prompt_tokens=request.prompt_tokens,
            modality=request.modality,
            temperature=request.temperature,
            grammar=request.grammar,
            conversation=0 if request.canary else self._hints.hint(request.prompt_token_ids),
            canary=request.canary,
            trace=request.tracing.finish(self._layout.layers, request.prompt_tokens) if request.tracing else None,
            app="" if request.canary else app_name(request.app),
            marks=() if request.canary else self._marker.marks(request.prompt_token_ids),
            dated=not request.canary and self._marker.is_dated(request.prompt_token_ids),
            words=self._reader.words(request.prompt_token_ids) if self._reader and not request.canary else (),
        )


def clip(text: str) -> str:
    """Clients and operators choose these names, and the wire takes only valid UTF-8 of a limited length."""
    return text[:MAX_TEXT].encode(errors="replace").decode()
