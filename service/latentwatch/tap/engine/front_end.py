"""Passes OpenAI's `user` on to the workers, as if the client had put it in `vllm_xargs`.

vLLM drops that field in its front end. Only the Python one loads plugins, so with the Rust one it stays behind.
"""

from __future__ import annotations

import sys
from contextlib import suppress
from importlib import import_module
from typing import Any

from latentwatch.observation import CALLER_ARGUMENT
from latentwatch.observation.callers import caller_name
from latentwatch.tap import logger
from latentwatch.tap.engine.wrapping import wrap

REQUESTS = {
    "chat_completion": "ChatCompletionRequest",
    "completion": "CompletionRequest",
    "responses": "ResponsesRequest",
}


def patch_front_end() -> None:
    """Waits until this process turns out to be a server, so that no worker imports the protocols."""
    arguments = getattr(sys.modules.get("vllm.engine.arg_utils"), "AsyncEngineArgs", None)
    if arguments and not hasattr(arguments, "latentwatch_patched"):
        wrap(arguments, "create_engine_config", after=_patch_requests)
        arguments.latentwatch_patched = True


def _patch_requests(*_: Any) -> None:
    for route, name in REQUESTS.items():
        try:
            request = getattr(import_module(f"vllm.entrypoints.openai.{route}.protocol"), name)
            if not hasattr(request.to_sampling_params, "latentwatch_patched"):
                wrap(request, "to_sampling_params", after=_pass_user_on)
                request.to_sampling_params.latentwatch_patched = True
        except Exception as error:
            logger.warning("latentwatch: callers are not read from the `user` of a %s (%r).", name, error)


def _pass_user_on(sampling: Any, request: Any, *_: Any) -> None:
    with suppress(Exception):
        given = sampling.extra_args or {}
        if name := caller_name(request.user or getattr(request, "safety_identifier", None)):
            sampling.extra_args = {CALLER_ARGUMENT: name} | given
