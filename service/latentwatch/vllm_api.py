"""vLLM's OpenAI endpoint, as the canaries and `latentwatch send` use it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any
from urllib.parse import urlsplit

from latentwatch.errors import InputError
from latentwatch.prompts import Prompt, as_messages, as_text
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


def ask(server: str, prompt: Prompt, body: dict[str, Any], headers: Mapping[str, str], timeout: float) -> None:
    """As a chat, or as plain text where the model has no chat template."""
    try:
        fetch_json(f"{server}/v1/chat/completions", body | {"messages": as_messages(prompt)}, headers, timeout)
    except HttpError as error:
        if error.status != 400 or "chat template" not in error.detail.lower():
            raise
        fetch_json(f"{server}/v1/completions", body | {"prompt": as_text(prompt)}, headers, timeout)
