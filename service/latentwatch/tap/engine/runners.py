"""Adapters from vLLM's two model runners to the tap. They read only host-side arrays, so they never wait."""

from __future__ import annotations

import os
from collections.abc import Callable
from functools import partial
from itertools import accumulate
from typing import Any, NamedTuple

from latentwatch.observation import APP_ARGUMENT, CALLER_ARGUMENT
from latentwatch.observation.answer import Sampling
from latentwatch.tap.engine.request_ids import Traffic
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
    def __init__(self, runner: Any, tap: Tap, server: Server) -> None:
        self.paused = False  # while vLLM runs requests of its own
        self._runner = runner
        self._tap = tap
        self._server = server
        self._traffic = Traffic(has_suffixes=os.environ.get("VLLM_DISABLE_REQUEST_ID_RANDOMIZATION", "0") == "0")
        wrap(runner, "execute_model", before=self._stage(self.schedule))

    def _stage(self, stage: Callable[..., None]) -> Callable[..., None]:
        guarded = self._tap.guarded
        return lambda *arguments: None if self.paused else guarded(stage, *arguments)

    def schedule(self, scheduled: Any, *_: Any) -> None:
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
            elif not generated and self._traffic.counts(new):
                arrivals[new.req_id] = new
        self._tap.arrive(arrivals, partial(_describe, self._traffic, self._server))


class _V2(Adapter):
    """The logits are a local of `sample`. Prompt logprobs call `compute_logits` too, but only after it."""

    def __init__(self, runner: Any, tap: Tap, server: Server) -> None:
        super().__init__(runner, tap, server)
        self._step: tuple[Any, Any] | None = None
        wrap(runner, "sample", self._stage(self.begin), self._stage(self.read_tokens))
        wrap(runner.get_model(), "compute_logits", after=self._stage(self.read_logits))

    def begin(self, final_states: Any, batch: Any, *_: Any) -> None:
        self._step = (final_states, batch) if self._tap.followed else None

    def read_logits(self, logits: Any, *_: Any) -> None:
        if self._step:
            (final_states, batch), self._step = self._step, None
            prefilling = batch.num_computed_prefill_tokens_np + batch.num_scheduled_tokens < batch.prefill_len_np
            rows = Batch(batch.req_ids, batch.query_start_loc_np, batch.cu_num_logits_np, prefilling)
            self._tap.see_logits(rows, logits, final_states)

    def read_tokens(self, result: Any, *_: Any) -> None:
        if self._step:
            self._step = None
            raise RuntimeError("The runner sampled without calling compute_logits.")
        self._tap.see_tokens(result[0].sampled_token_ids, result[1])


class _V1(Adapter):
    """The logits wait in `execute_model_state`, raw until `sample_tokens` applies the grammar."""

    def __init__(self, runner: Any, tap: Tap, server: Server) -> None:
        super().__init__(runner, tap, server)
        wrap(runner, "sample_tokens", before=self._stage(self.read_logits))
        wrap(runner, "_sample", after=self._stage(self.read_tokens))

    def schedule(self, scheduled: Any, *_: Any) -> None:
        super().schedule(scheduled)
        running = scheduled.scheduled_cached_reqs
        if running.resumed_req_ids:
            for request_id, generated in zip(running.req_ids, running.num_output_tokens, strict=True):
                if request_id in running.resumed_req_ids:
                    self._tap.resume(request_id, generated)

    def read_logits(self, *_: Any) -> None:
        runner, state = self._runner, self._runner.execute_model_state
        if state is None or not self._tap.followed:
            return
        request_ids, drafts = runner.input_batch.req_ids, state.spec_decode_metadata
        counts = [1] * len(request_ids) if drafts is None else [count + 1 for count in drafts.num_draft_tokens]
        rows = Batch(request_ids, runner.query_start_loc.np, [0, *accumulate(counts)], runner.discard_request_mask.np)
        self._tap.see_logits(rows, state.logits, state.hidden_states)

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
