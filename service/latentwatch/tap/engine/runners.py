"""Adapters from vLLM's two model runners to the tap. They read only host-side arrays, so they never wait."""

from __future__ import annotations

import re
from functools import partial
from itertools import accumulate
from typing import Any

from latentwatch.answer import Sampling
from latentwatch.observation import APP_ARGUMENT
from latentwatch.tap.engine.wrapping import wrap
from latentwatch.tap.step import Batch, Request
from latentwatch.tap.tap import Tap

_LATER_CHOICE = re.compile(r"[1-9][0-9]*_")  # with n > 1 the children are `0_ID`, `1_ID`...; the first stands for all
# Any of these may make the sampler choose a token that the logits do not favour.
_STEERING = (
    "structured_outputs",
    "logit_bias",
    "allowed_token_ids",
    "bad_words",
    "min_tokens",
    "trace_decode_token_ids",
)
_NOT_STEERING = {
    APP_ARGUMENT,
    "kv_transfer_params",
    "ec_transfer_params",
}  # other `vllm_xargs` are a logits processor's


def runner_version(runner: Any) -> int:
    """By shape, not by class: each platform has its own runner."""
    return 2 if hasattr(runner, "sample") else 1


def connect(runner: Any, tap: Tap) -> None:
    (_V2 if runner_version(runner) == 2 else _V1)(runner, tap)


class _Adapter:
    def __init__(self, runner: Any, tap: Tap) -> None:
        self._runner = runner
        self._tap = tap
        wrap(runner, "execute_model", before=partial(tap.guarded, self.schedule))

    def schedule(self, scheduled: Any, *_: Any) -> None:
        self._tap.end(scheduled.finished_req_ids)
        if scheduled.scheduled_new_reqs:
            self._tap.arrive({new.req_id: new for new in scheduled.scheduled_new_reqs if _counts(new)}, _describe)


class _V2(_Adapter):
    """The logits are a local of `sample`. Prompt logprobs call `compute_logits` too, but only after it."""

    def __init__(self, runner: Any, tap: Tap) -> None:
        super().__init__(runner, tap)
        self._step: tuple[Any, Any] | None = None
        wrap(runner, "sample", partial(tap.guarded, self.begin), partial(tap.guarded, self.read_tokens))
        wrap(runner.get_model(), "compute_logits", after=partial(tap.guarded, self.read_logits))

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


class _V1(_Adapter):
    """The logits wait in `execute_model_state`, raw until `sample_tokens` applies the grammar."""

    def __init__(self, runner: Any, tap: Tap) -> None:
        super().__init__(runner, tap)
        wrap(runner, "sample_tokens", before=partial(tap.guarded, self.read_logits))
        wrap(runner, "_sample", after=partial(tap.guarded, self.read_tokens))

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


def _counts(new: Any) -> bool:
    """V2 announces a preempted request again, with its output so far added to the prefill."""
    resumed = len(new.prefill_token_ids or ()) > new.prompt_len
    return not resumed and new.sampling_params is not None and not _LATER_CHOICE.match(new.req_id)


def _describe(new: Any) -> Request:
    sampling = new.sampling_params
    return Request(
        id=new.req_id,
        prompt_tokens=new.prompt_len,
        prompt_token_ids=new.prompt_token_ids or (),
        max_tokens=sampling.max_tokens,
        stop_tokens=frozenset([sampling.eos_token_id, *(sampling.stop_token_ids or ())]),
        sampling=_sampling(sampling),
        grammar=sampling.structured_outputs is not None,
        adapter=new.lora_request.lora_name if new.lora_request else "",
        modality=new.mm_features[0].modality if new.mm_features else "text",
        cached_tokens=new.num_computed_tokens,
        app=sampling.extra_args.get(APP_ARGUMENT) if isinstance(sampling.extra_args, dict) else None,
    )


def _sampling(given: Any) -> Sampling:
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
        steered=bool(extra) or has_budget or any(getattr(given, name, None) for name in _STEERING),
    )
