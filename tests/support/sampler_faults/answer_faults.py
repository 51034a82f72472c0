"""A second vLLM plugin, which breaks the V1 runner for each request whose id begins with a fault's name."""

import math

LATE = 40  # the position from which the logits go wrong


def rows(runner, fault):
    """Lists the batch's rows that have the fault, each with the position that it is sampling."""
    for row, name in enumerate(runner.input_batch.req_ids):
        if name.startswith(fault):
            yield row, len(runner.requests[name].output_token_ids)


def break_logits(_, runner, *__):
    if state := runner.execute_model_state:
        runner.least_likely = state.logits.argmin(1)
        for row, position in rows(runner, "loop"):
            state.logits[row, 500 + position % 5] += 100 * (position >= LATE)
        for row, position in rows(runner, "nan"):
            state.logits[row] += math.nan if position >= LATE else 0


def break_sampler(output, runner, *_):
    for row, position in rows(runner, "foreign"):
        if position == LATE:
            output.sampled_token_ids[row] = runner.least_likely[row]
    for row, position in rows(runner, "nan"):
        if position >= LATE:
            output.sampled_token_ids[row] = 0


def register():
    from vllm.v1.worker.gpu_model_runner import GPUModelRunner

    from latentwatch.tap.engine.wrapping import wrap

    wrap(GPUModelRunner, "execute_model", after=break_logits)
    wrap(GPUModelRunner, "_sample", after=break_sampler)
