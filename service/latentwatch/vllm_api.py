"""vLLM's OpenAI endpoint, as the canaries and `latentwatch send` use it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any
from urllib.parse import urlsplit

from latentwatch.errors import InputError
from latentwatch.observation import APP_ARGUMENT
from latentwatch.prompts import Prompt, Request, as_messages, as_request, as_text
from latentwatch.web import HttpError, fetch_json, is_url, shown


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


def served_model(server: str, headers: Mapping[str, str]) -> str:
    try:
        return str(fetch_json(f"{server}/v1/models", headers=headers)["data"][0]["id"])
    except (LookupError, TypeError):
        raise HttpError(f"{shown(server)}/v1/models lists no model.") from None


def ask(
    server: str, prompt: Prompt | Request, body: dict[str, Any], headers: Mapping[str, str], timeout: float
) -> None:
    """As a chat, or as plain text where the model has no chat template."""
    prompt, tools, app = as_request(prompt)
    body = body | ({"vllm_xargs": {APP_ARGUMENT: app}} if app else {})
    chat = body | {"messages": as_messages(prompt)} | ({"tools": list(tools)} if tools else {})
    try:
        _chat(server, chat, headers, timeout)
    except HttpError as error:
        if error.status != 400 or "chat template" not in error.detail.lower():
            raise
        fetch_json(f"{server}/v1/completions", body | {"prompt": as_text(prompt)}, headers, timeout)


def _chat(server: str, body: dict[str, Any], headers: Mapping[str, str], timeout: float) -> None:
    """A server without a tool parser takes tools only if none may be chosen. It renders them all the same."""
    try:
        fetch_json(f"{server}/v1/chat/completions", body, headers, timeout)
    except HttpError as error:
        if error.status != 400 or "--tool-call-parser" not in error.detail:
            raise
        fetch_json(f"{server}/v1/chat/completions", body | {"tool_choice": "none"}, headers, timeout)
