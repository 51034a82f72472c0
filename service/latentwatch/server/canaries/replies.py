"""Checks what vLLM's parsers make of an answer, which no state shows, against the tokens that the model wrote."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterable
from typing import Any

from latentwatch.baseline.canaries.prompts import CALL_REQUEST
from latentwatch.baseline.canaries.script import CALLED, LOST, UNPARSED

BODY = {
    "messages": CALL_REQUEST.prompt,
    "tools": CALL_REQUEST.tools,
    "tool_choice": "auto",
    "max_tokens": 64,
    "chat_template_kwargs": {"enable_thinking": False},
}
# The tool's name, and later its argument's as a key, in any family's syntax. Prose has neither quotes nor tags there.
_CALL = re.compile(r"""stock.*plant\s*["'=>:<]""", re.DOTALL)


def check_reply(post: Callable[[dict[str, Any]], bytes]) -> str:
    """Asks for a tool call, whole and then streamed. Returns the verdict, or "" if the model wrote no whole call."""
    try:
        whole = json.loads(post(BODY | {"logprobs": True}))["choices"][0]
        written = "".join(one["token"] for one in whole["logprobs"]["content"])
        if whole["finish_reason"] == "length" or not _CALL.search(written):
            return ""
        if (verdict := _verdict([whole["message"]])) != CALLED:
            return verdict or LOST
        events = re.findall(rb"^data: ({.*)$", post(BODY | {"stream": True}), re.MULTILINE)
        deltas = [choice["delta"] for event in events for choice in json.loads(event)["choices"]]
        # Rounding may have given this one other words.
        return _verdict(deltas) or (CALLED if _text(deltas).strip() else LOST)
    except (LookupError, TypeError, ValueError, AttributeError):  # not vLLM's form, as behind some gateways
        return ""


def _verdict(parts: list[dict[str, Any]]) -> str:
    calls = [call.get("function") or {} for part in parts for call in part.get("tool_calls") or ()]
    if calls:
        return CALLED if "plant" in "".join(call.get("arguments") or "" for call in calls) else LOST
    return UNPARSED if _CALL.search(_text(parts)) else ""


def _text(parts: Iterable[dict[str, Any]]) -> str:
    return "".join(part.get(key) or "" for part in parts for key in ("reasoning", "reasoning_content", "content"))
