"""The embedded engine: runs prompts through transformers and makes the observations that the tap would."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

import numpy as np
import torch

from latentwatch.engines.decoding import Decoding, batches
from latentwatch.engines.loading import LoadedModel
from latentwatch.engines.prefix_cache import PrefixCache
from latentwatch.engines.scanning import peaks_of
from latentwatch.engines.tracing import Exchange, attention_layers, traces
from latentwatch.errors import InputError
from latentwatch.observation import (
    EMBEDDED_SOURCE,
    ENTROPY_POSITIONS,
    Floats,
    Layout,
    Observation,
    Stream,
    app_name,
    choose_layers,
)
from latentwatch.observation.answer import MAX_ANSWER_TOKENS, Answer, Ending, Sampling, summarise
from latentwatch.observation.callers import caller_name
from latentwatch.observation.conversation import ConversationHints
from latentwatch.observation.marks import PromptMarker
from latentwatch.observation.scan import TAIL_TOKENS, Match, Scan
from latentwatch.observation.spots import Directions, Peak, spots_of
from latentwatch.prompts import Prompt, Request, as_request
from latentwatch.signals.deep import DeepSignal, measure
from latentwatch_kernels.entropy import token_statistics
from latentwatch_kernels.entropy.columns import COLUMNS, ENTROPY, TOKEN
from latentwatch_kernels.entropy.plans import make_plan

SORTED_TOGETHER = 512  # prompts are batched by length within this many, and come out in their own order


class Generated(NamedTuple):
    states: Floats
    statistics: Floats  # a row of `token_statistics` for each token
    peaks: Sequence[Peak] = ()
    tail: Floats | None = None

    @property
    def entropies(self) -> Floats:
        return self.statistics[:, ENTROPY].copy()

    @property
    def tokens(self) -> list[int]:
        return self.statistics[:, TOKEN].astype(int).tolist()


class EmbeddedEngine:
    def __init__(
        self,
        model: LoadedModel,
        layers: Sequence[int] = (),
        *,
        chat: bool = True,
        max_prompt_tokens: int = 8192,
        seed: int = 0,
        signals: Sequence[DeepSignal] = (),
        attention: Sequence[int] = (),
    ) -> None:
        config = model.config
        self.stream = Stream(model.name, model.revision)
        self.layout = Layout(choose_layers(config.num_hidden_layers, layers), config.hidden_size)
        self.cut_prompts = 0  # those that were too long and lost their middle
        self.directions: Directions | None = None  # by which every token is scored
        self.keeps_tails = False
        self._model = model
        self._chat = chat
        self._signals = signals
        self._attention = attention_layers(model, signals, attention)
        context = model.context or max_prompt_tokens + ENTROPY_POSITIONS
        self._max_prompt_tokens = min(max_prompt_tokens, context - ENTROPY_POSITIONS)
        self._device = model.network.device
        stops = model.network.generation_config.eos_token_id
        self._stop_tokens = torch.tensor([] if stops is None else stops, dtype=torch.long, device=self._device)
        self._random = torch.Generator(self._device).manual_seed(seed)
        self._prefixes = PrefixCache(model.network)
        self._hints = ConversationHints()
        self._marker = PromptMarker(model.tokenizer)
        self._requests = 0

    def observe(
        self,
        prompts: Iterable[Prompt | Request],
        max_new_tokens: int = ENTROPY_POSITIONS,
        temperature: float = 0.0,
        on_progress: Callable[[int], None] = lambda count: None,
    ) -> Iterator[Observation]:
        """Returns one observation for each prompt, in order, with the summary of its answer."""
        positions = min(max(max_new_tokens, 1), MAX_ANSWER_TOKENS)
        remaining = iter(prompts)
        while requests := [as_request(prompt) for prompt in islice(remaining, SORTED_TOGETHER)]:
            group = [self._model.tokenize(request, self._chat) for request in requests]
            if not all(group):
                raise InputError(f"Prompt {self._requests + group.index([]) + 1} has no tokens.")
            kept = [_both_ends(tokens, self._max_prompt_tokens) for tokens in group]
            self.cut_prompts += sum(len(tokens) > self._max_prompt_tokens for tokens in group)
            results: dict[int, Observation] = {}
            for batch in batches(kept, positions):
                results.update(zip(batch, self._observe([kept[i] for i in batch], positions, temperature), strict=True))
                on_progress(len(batch))
            for index, tokens in enumerate(group):
                self._requests += 1
                turns = self._marker.turns(tokens)
                seen = replace(
                    results[index],
                    request_id=requests[index].id or f"prompt-{self._requests}",
                    time=requests[index].time or time.time(),
                    conversation=self._hints.hint(tokens, turns),
                    app=app_name(requests[index].app),
                    caller=caller_name(requests[index].caller),
                    marks=self._marker.marks(tokens),
                    template=self._marker.template,
                    numbers=self._marker.numbers(tokens, turns),
                    dated=self._marker.is_dated(tokens),
                )
                yield _naming_its_match(seen)

    def takes_whole(self, prompt: Prompt | Request) -> bool:
        """Tells whether a prompt is short enough not to be cut. Raises InputError if the chat template refuses it."""
        return len(self._model.tokenize(prompt, self._chat)) <= self._max_prompt_tokens

    def observe_canaries(self, prompts: Mapping[str, str]) -> list[Observation]:
        """Named prompts, which are not counted among the requests."""
        counts = self._requests, self.cut_prompts
        self._prefixes = PrefixCache(self._model.network)  # the old one may be older than the weights
        observations = list(self.observe(prompts.values(), max_new_tokens=1))
        self._requests, self.cut_prompts = counts
        unread = (replace(seen, marks=(), template=(), numbers=(), dated=False) for seen in observations)
        return [
            replace(seen, canary=name, request_id=name, measurements=(), answer=None, scan=None)
            for name, seen in zip(prompts, unread, strict=True)
        ]

    def _observe(self, prompts: list[list[int]], positions: int, temperature: float) -> list[Observation]:
        runs, observed = self.generate(prompts, positions, temperature), self.layout.entropy_positions
        found = [
            Observation(
                self.stream,
                self.layout,
                run.states,
                run.entropies[:observed],
                EMBEDDED_SOURCE,
                prompt_tokens=len(prompt),
                temperature=temperature,
                answer=self._summarise(run, temperature),
                scan=self._scan(prompt, run.peaks) if self.directions else None,
                tail=run.tail,
            )
            for prompt, run in zip(prompts, runs, strict=True)
        ]
        if self._signals:
            exchanges = [Exchange(prompt, run.tokens[:observed]) for prompt, run in zip(prompts, runs, strict=True)]
            for index, trace in traces(self._model, exchanges, self.layout.layers, self._attention):
                found[index] = replace(found[index], measurements=measure(trace, self._signals))
        return found

    @torch.inference_mode()
    def generate(self, prompts: list[list[int]], positions: int, temperature: float = 0.0) -> list[Generated]:
        """Answers one batch of tokenised prompts, each up to `positions` tokens or the end of the model's context."""
        decoding, device = (
            Decoding(self._model.network, None if self.directions else self._prefixes, prompts),
            self._device,
        )
        of_prompts: list[tuple[Sequence[Peak], Floats | None]] = [((), None)] * len(prompts)
        room = [min(positions, max((self._model.context or math.inf) - len(prompt), 1)) for prompt in prompts]
        limits, reached = torch.tensor(room, device=device), torch.zeros(len(prompts), dtype=torch.long, device=device)
        rows, running = torch.arange(len(prompts), device=device), torch.ones_like(reached, dtype=torch.bool)
        statistics, states = torch.zeros(len(prompts), positions, COLUMNS, device=device), []
        for position in range(positions):
            output = decoding.forward(hidden_states=position in self.layout.state_positions)
            if position in self.layout.state_positions:
                states.append(torch.stack([output.hidden_states[layer][:, -1] for layer in self.layout.layers], 1))
            if not position and (self.directions or self.keeps_tails):
                layers = [output.hidden_states[layer] for layer in self.layout.layers]
                own = (
                    torch.stack([one[row, -count:] for one in layers], 1) for row, count in enumerate(decoding.counts)
                )
                of_prompts = list(map(self._read_prompt, own))
            logits, slots = output.logits[:, -1], range(len(rows))
            tokens = self._sample(logits, temperature)
            plan = make_plan(slots, slots, [temperature] * len(slots), device)
            statistics[rows, position] = token_statistics(logits, tokens, plan)
            reached[rows] += running
            running &= ~torch.isin(tokens[:, 0], self._stop_tokens) & (reached[rows] < limits[rows])
            if not running.any():
                break
            decoding.feed(tokens)
            if position + 1 >= self.layout.entropy_positions and not running.all():
                decoding.keep(kept := running.nonzero()[:, 0])
                rows, running = rows[kept], running[kept]
        all_states, all_statistics = torch.stack(states, 1).float().cpu().numpy(), statistics.cpu().numpy()
        return [
            Generated(
                all_states[row, : self.layout.states_within(count)], all_statistics[row, :count], *of_prompts[row]
            )
            for row, count in enumerate(reached.tolist())
        ]

    def _read_prompt(self, states: torch.Tensor) -> tuple[Sequence[Peak], Floats | None]:
        tail = states[-TAIL_TOKENS:-1].float().cpu().numpy().copy() if self.keeps_tails and len(states) > 1 else None
        return peaks_of(states, self.directions) if self.directions else (), tail

    def _scan(self, prompt: list[int], peaks: Sequence[Peak]) -> Scan:
        spots = spots_of(peaks, np.array(prompt, np.int64), self._marker)
        return Scan(1, (Match(spots, is_sampled=True),) * bool(spots))

    def _summarise(self, run: Generated, temperature: float) -> Answer:
        stopped = run.tokens[-1] in self._stop_tokens.view(-1).tolist()
        return summarise(run.statistics, Ending.STOP if stopped else Ending.LIMIT, Sampling(temperature))

    def _sample(self, logits: torch.Tensor, temperature: float) -> torch.Tensor:
        if temperature == 0:
            return logits.argmax(1, keepdim=True)
        cumulative = torch.softmax(logits.float() / temperature, 1).cumsum(1)
        draws = torch.rand(len(logits), 1, generator=self._random, device=self._device) * cumulative[:, -1:]
        return torch.searchsorted(cumulative, draws).clamp(max=logits.shape[1] - 1)


def _naming_its_match(seen: Observation) -> Observation:
    if not (seen.scan and seen.scan.matches):
        return seen
    own = Match(
        seen.scan.matches[0].spots,
        seen.request_id,
        True,
        seen.caller,
        seen.app,
        seen.marks,
        seen.template,
        seen.numbers,
    )
    return replace(seen, scan=Scan(1, (own,)))


def _both_ends(tokens: list[int], limit: int) -> list[int]:
    """A prompt's app is at its beginning, and its question and the opening of the answer at its end."""
    return tokens if len(tokens) <= limit else tokens[: limit // 2] + tokens[limit // 2 - limit :]
