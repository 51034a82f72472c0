"""vLLM's OpenAI endpoint, as the canaries and `latentwatch send` use it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from latentwatch.errors import InputError
from latentwatch.net.web import HttpError, fetch_json, is_url, shown
from latentwatch.observation import APP_ARGUMENT, CALLER_ARGUMENT
from latentwatch.prompts import Completion, Prompt, Request, as_messages, as_request, as_text

GREEDY = ({"temperature": 0}, {"temperature": 1, "top_k": 1})  # `--return-sampling-mask` takes only the second
_TEMPLATE_SETTINGS = (
    "chat_template_kwargs",
    "documents",
    "reasoning_effort",
    "add_generation_prompt",
    "continue_final_message",
    "add_special_tokens",
)


def base_url(url: str, option: str) -> str:
    try:
        parts = urlsplit(url)
        if is_url(url) and parts.hostname and parts.port != 0:
            return url.rstrip("/").removesuffix("/v1")
    except ValueError:
        pass
    raise InputError(f"{option} {url!r} is not of the form http://HOST:PORT.")


def authorisation(api_key: str) -> dict[str, str]:
    return {"Authorization": f"Bearer {api_key}"} if api_key else {}


class ModelCard(NamedTuple):
    name: str
    context: int | None  # the most tokens in a request, if the server says
    adapters: tuple[str, ...] = ()


def model_card(server: str, headers: Mapping[str, str]) -> ModelCard:
    try:
        card, *others = fetch_json(f"{server}/v1/models", headers=headers)["data"]
        adapters = tuple(str(one["id"]) for one in others if one.get("parent"))
        name, context = str(card["id"]), card.get("max_model_len")
    except (LookupError, TypeError, ValueError, AttributeError):
        raise HttpError(f"{shown(server)}/v1/models lists no model.") from None
    return ModelCard(name, context if isinstance(context, int) and context > 0 else None, adapters)


def served_model(server: str, headers: Mapping[str, str]) -> str:
    return model_card(server, headers).name


def complete(
    server: str, prompt: str | list[int], body: dict[str, Any], headers: Mapping[str, str], timeout: float
) -> list[int]:
    """Sends plain text or token ids. Returns the ids of the prompt and of the answer, if the body asks for them."""
    answer = fetch_json(f"{server}/v1/completions", body | {"prompt": prompt}, headers, timeout)
    try:
        return [*map(int, answer["choices"][0]["prompt_token_ids"]), *map(int, answer["choices"][0]["token_ids"])]
    except (LookupError, TypeError, ValueError, OverflowError):
        return []


def ask(
    server: str, prompt: Prompt | Request, body: dict[str, Any], headers: Mapping[str, str], timeout: float
) -> None:
    """As a chat, or as plain text if it is a completion or the model has no chat template."""
    request = as_request(prompt)
    names = {name: one for name, one in ((APP_ARGUMENT, request.app), (CALLER_ARGUMENT, request.caller)) if one}
    body = {name: request.settings[name] for name in _TEMPLATE_SETTINGS if name in request.settings} | body
    body |= {"vllm_xargs": names} if names else {}
    if not isinstance(request.prompt, Completion):
        chat = {"messages": as_messages(request.prompt)} | ({"tools": list(request.tools)} if request.tools else {})
        try:
            _chat(server, body | chat, headers, timeout)
            return
        except HttpError as error:
            if error.status != 400 or "chat template" not in error.detail.lower():
                raise
    complete(server, as_text(request.prompt), body, headers, timeout)


def _chat(server: str, body: dict[str, Any], headers: Mapping[str, str], timeout: float) -> None:
    """A server without a tool parser takes tools only if none may be chosen. It renders them all the same."""
    try:
        fetch_json(f"{server}/v1/chat/completions", body, headers, timeout)
    except HttpError as error:
        if error.status != 400 or "--tool-call-parser" not in error.detail:
            raise
        fetch_json(f"{server}/v1/chat/completions", body | {"tool_choice": "none"}, headers, timeout)
