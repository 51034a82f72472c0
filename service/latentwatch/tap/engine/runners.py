"""Adapters from vLLM's two model runners to the tap. They read only host-side arrays, so they never wait."""

from __future__ import annotations

import os
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from latentwatch.observation import APP_ARGUMENT, CALLER_ARGUMENT
from latentwatch.observation.answer import Sampling
from latentwatch.tap.engine.request_ids import Traffic, is_chore
from latentwatch.tap.engine.wrapping import wrap
from latentwatch.tap.step import Batch, TappedRequest
from latentwatch.tap.tap import Tap

# Any of these may make the sampler choose a token that the logits do not favour.
_STEERING = (
    "structured_outputs",
    "logit_bias",
    "allowed_token_ids",
    "bad_words",
    "min_tokens",
    "trace_decode_token_ids",
)
# Other `vllm_xargs` are a logits processor's.
_NOT_STEERING = {APP_ARGUMENT, CALLER_ARGUMENT, "kv_transfer_params", "ec_transfer_params"}


def runner_version(runner: Any) -> int:
    """By shape, not by class: each platform has its own runner."""
    return 2 if hasattr(runner, "sample") else 1


class Server(NamedTuple):
    """What holds for every request of an engine."""

    max_length: int = 2**31  # of a prompt and its answer
    steers: bool = False  # it may choose tokens that the logits do not favour


def connect(runner: Any, tap: Tap, server: Server | None = None) -> Adapter:
    return (_V2 if runner_version(runner) == 2 else _V1)(runner, tap, server or Server())


class Adapter:
    LISTS_RESUMED = False  # among the running requests, and not as new ones

    def __init__(self, runner: Any, tap: Tap, server: Server) -> None:
        self.paused = False  # while vLLM runs requests of its own
        self._runner = runner
        self._tap = tap
        self._server = server
        self._traffic = Traffic(has_suffixes=os.environ.get("VLLM_DISABLE_REQUEST_ID_RANDOMIZATION", "0") == "0")
        wrap(runner, "execute_model", before=self._begin)

    def _stage(self, stage: Callable[..., None]) -> Callable[..., None]:
        """While no request is followed and no prompt is scored, a stage costs two look-ups."""
        guarded, followed, scanned = self._tap.guarded, self._tap.followed, self._tap.scanner.waiting
        return lambda *arguments: guarded(stage, *arguments) if (followed or scanned) and not self.paused else None

    def _begin(self, scheduled: Any = None, *_: Any) -> None:
        """Most steps only decode. Anything that cannot be told to do so goes on to `schedule`, which may fail."""
        try:
            is_usual = not (
                scheduled.scheduled_new_reqs
                or scheduled.finished_req_ids
                or (self.LISTS_RESUMED and scheduled.scheduled_cached_reqs.resumed_req_ids)
            )
        except AttributeError:
            is_usual = False
        if not (is_usual or self.paused):
            self._tap.guarded(self.schedule, scheduled)

    def schedule(self, scheduled: Any) -> None:
        self._tap.end(scheduled.finished_req_ids)
        if scheduled.scheduled_new_reqs:
            self._announce(scheduled.scheduled_new_reqs)

    def _announce(self, announced: list[Any]) -> None:
        """V2 announces a preempted request again, with the output that the scheduler kept added to the prefill."""
        arrivals = {}
        for new in announced:
            generated = max(len(new.prefill_token_ids or ()) - _prompt_length(new), 0)
            if new.req_id in self._tap.followed:
                self._tap.resume(new.req_id, generated)
            elif new.req_id in self._tap.scanner.waiting:  # preempted within its prompt
                continue
            elif not generated and self._traffic.counts(new):
                arrivals[new.req_id] = new
            elif not generated and new.sampling_params is not None and is_chore(new):
                self._tap.health.drop("no_answer")
        self._tap.arrive(arrivals, partial(_describe, self._traffic, self._server))


class _V2(Adapter):
    """The logits are a local of `sample`. Prompt logprobs call `compute_logits` too, but only after it."""

    def __init__(self, runner: Any, tap: Tap, server: Server) -> None:
        super().__init__(runner, tap, server)
        self._final_states: Any = None  # from the start of `sample` until its logits are there
        self._read_logits = self._stage(tap.see_logits)
        wrap(runner, "prepare_inputs", after=self._stage(self.read_batch))
        wrap(runner, "sample", self._sampling, self._stage(self.read_tokens))
        wrap(runner.get_model(), "compute_logits", after=self._computed)
        if hasattr(state := getattr(runner, "model_state", None), "compute_sample_logits"):
            wrap(state, "compute_sample_logits", after=self._computed)  # some models' go round `compute_logits`

    def read_batch(self, batch: Any, *_: Any) -> None:
        computed = batch.num_computed_prefill_tokens_np
        prefilling = computed + batch.num_scheduled_tokens < batch.prefill_len_np
        self._tap.see_batch(
            Batch(batch.req_ids, batch.query_start_loc_np, batch.cu_num_logits_np, prefilling, computed)
        )

    def _sampling(self, final_states: Any = None, *_: Any) -> None:
        self._final_states = final_states

    def _computed(self, logits: Any, *_: Any) -> None:
        if self._final_states is not None:
            final_states, self._final_states = self._final_states, None
            self._read_logits(logits, final_states)

    def read_tokens(self, result: Any, *_: Any) -> None:
        self._tap.see_tokens(result[0].sampled_token_ids, result[1])


class _V1(Adapter):
    """The logits wait in `execute_model_state`, raw until `sample_tokens` applies the grammar."""

    LISTS_RESUMED = True

    def __init__(self, runner: Any, tap: Tap, server: Server) -> None:
        super().__init__(runner, tap, server)
        wrap(runner, "_prepare_inputs", after=self._stage(self.read_batch))
        wrap(runner, "sample_tokens", before=self._stage(self.read_logits))
        wrap(runner, "_sample", after=self._stage(self.read_tokens))

    def schedule(self, scheduled: Any) -> None:
        super().schedule(scheduled)
        running = scheduled.scheduled_cached_reqs
        if running.resumed_req_ids:
            for request_id, generated in zip(running.req_ids, running.num_output_tokens, strict=True):
                if request_id in running.resumed_req_ids:
                    self._tap.resume(request_id, generated)

    def read_batch(self, prepared: Any, *_: Any) -> None:
        runner, drafts = self._runner, prepared[1]
        request_ids = runner.input_batch.req_ids
        starts = np.arange(len(request_ids) + 1)
        if drafts is not None:
            starts[1:] += np.cumsum(drafts.num_draft_tokens)
        prefilling = runner.discard_request_mask.np[: len(request_ids)]
        computed = runner.input_batch.num_computed_tokens_cpu
        self._tap.see_batch(Batch(request_ids, runner.query_start_loc.np, starts, prefilling, computed))

    def read_logits(self, *_: Any) -> None:
        if (state := self._runner.execute_model_state) is not None:
            self._tap.see_logits(state.logits, state.hidden_states)

    def read_tokens(self, output: Any, *_: Any) -> None:
        self._tap.see_tokens(output.sampled_token_ids, None)


def _prompt_length(new: Any) -> int:
    if new.prompt_token_ids is not None:
        return len(new.prompt_token_ids)
    return getattr(new, "prompt_embeds_offset", 0) + len(new.prompt_embeds)


def _describe(traffic: Traffic, server: Server, new: Any) -> TappedRequest:
    sampling, prompt_tokens = new.sampling_params, _prompt_length(new)
    return TappedRequest(
        id=new.req_id,
        public_id=traffic.public_id(new.req_id),
        prompt_tokens=prompt_tokens,
        prompt_token_ids=new.prompt_token_ids or (),
        max_tokens=max(min(sampling.max_tokens, server.max_length - prompt_tokens), 1),
        stop_tokens=frozenset([sampling.eos_token_id, *(sampling.stop_token_ids or ())]),
        sampling=_sampling(sampling, server.steers),
        grammar=sampling.structured_outputs is not None,
        adapter=new.lora_request.lora_name if new.lora_request else "",
        modality=new.mm_features[0].modality if new.mm_features else "text",
        cached_tokens=new.num_computed_tokens,
        app=sampling.extra_args.get(APP_ARGUMENT) if isinstance(sampling.extra_args, dict) else None,
        caller=sampling.extra_args.get(CALLER_ARGUMENT) if isinstance(sampling.extra_args, dict) else None,
    )


def _sampling(given: Any, steered: bool) -> Sampling:
    """Reads the settings. Older releases lack some of the ways to steer."""
    extra = given.extra_args.keys() - _NOT_STEERING if isinstance(given.extra_args, dict) else ()
    has_budget = getattr(given, "thinking_token_budget", None) is not None
    return Sampling(
        given.temperature,
        given.top_p,
        min(max(given.top_k, 0), 2**31),
        given.min_p,
        min(given.repetition_penalty, 1e6),
        given.presence_penalty,
        given.frequency_penalty,
        steered=steered or bool(extra) or has_budget or any(getattr(given, name, None) for name in _STEERING),
    )
