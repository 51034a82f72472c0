"""Makes a request of a prompt and what stands beside it, and accounts for what it cannot take."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from latentwatch.observation import APP_ARGUMENT, CALLER_ARGUMENT, app_name
from latentwatch.observation.callers import caller_name
from latentwatch.prompts import Completion, Message, Prompt, Request, as_messages, as_text
from latentwatch.prompts.formats import NOTED, OWN_SYSTEM, REFUSED, SYSTEM, TOOLS, Place
from latentwatch.prompts.messages import is_chat, read_chat, text_of
from latentwatch.prompts.settings import read_settings, with_options
from latentwatch.prompts.spans import step_kinds
from latentwatch.prompts.tools import is_definition, read_tools
from latentwatch.prompts.values import as_list, at, clean, fields, first, key

_APPS = f"app app_name {APP_ARGUMENT} vllm_xargs.{APP_ARGUMENT} metadata.app metadata.{APP_ARGUMENT}"
_CALLERS = f"vllm_xargs.{CALLER_ARGUMENT} caller user"
# A chat template's output opens with a special token, and has the opening of an assistant's turn.
_RENDERED = re.compile(
    r"(?=\s*(<[|\uff5c]|<s>|<bos>|<BOS_TOKEN>|<start_of_turn>|\[(INST|gMASK|SYSTEM_PROMPT)\])|\n\nHuman:)"
    r".*?(>(assistant|model)\b|<[|\uff5c](assistant|im_assistant|chatbot_token)[|\uff5c]>|\[/INST\]|\n\nAssistant:)",
    re.DOTALL | re.IGNORECASE,
)
_COMPLETIONS = re.compile(r"(a?text_)?completion|.*(?<!chat)/completions(\?.*)?")
_SIGNS = {
    re.compile(r"\(litellm_truncated "): "were shortened by LiteLLM; its MAX_STRING_LENGTH_PROMPT_IN_DB sets the limit",
    re.compile(r'"messages": ?\[\{"(role|content)"'): "have a request's JSON within their text, and are read as text",
}


@dataclass
class Reading:
    request: Request
    losses: set[str] = field(default_factory=set)  # each ends the sentence "3 requests ..."
    refused: list[str] = field(default_factory=list)  # fields that would have reached the model
    system: list[str] = field(default_factory=list)  # the fields that gave its system prompt


def read_request(given: str | list[Any], place: Place, is_request: bool, losses: set[str]) -> Reading:
    """Reads a text or a chat. A data set's record, unlike a request, keeps no system prompt among its options."""
    layers = [*place.layers[:-1], {name: value for name, value in place.holder.items() if name != place.key}]
    options = list(map(with_options, layers))
    offered = next(filter(None, (first(layer, *TOOLS) for layer in reversed(options))), None)
    tools = read_tools(offered or [one["content"] for one in as_list(given) if is_definition(one)], losses)
    settings = read_settings(options, losses)
    if not tools:  # vLLM refuses a choice among none
        settings.pop("tool_choice", None)
    beside = options[-1] if is_request else layers[-1]
    system = {name: layer[key(name)] for layer in layers for name in SYSTEM if first(layer, name)}
    system |= {name: beside[key(name)] for name in (*SYSTEM, *OWN_SYSTEM) if first(beside, name)}

    if isinstance(given, list):
        prompt = _with_system(_asked(read_chat(given, losses), settings, losses), system, losses)
    elif (is_sent_so := not system and _is_completion_request(place)) or _is_rendered(given, place, system):
        prompt, system = Completion(clean(given)), {}
        settings = ({} if is_sent_so else {"add_special_tokens": False}) | settings
        losses.add("are completions, which get no chat template")
    else:
        prompt = _with_system(clean(given).strip(), system, losses)

    text = as_text(prompt)
    stored = place.format.stored if place.format and is_request else ""
    refused = [path.split(".")[0] for path, _ in _values(f"{REFUSED} {stored}", [beside])]
    around = _values(" ".join((*SYSTEM, *OWN_SYSTEM)), [] if system or place.in_span else layers)
    noted = [name for name, one in _values(NOTED, [beside]) + around if str(one).strip() not in text]
    losses.update(f"have the field {name}, which is not read" for name in noted + refused)
    losses.update(loss for sign, loss in _SIGNS.items() if sign.search(text))
    app, caller = _name(_APPS, options, app_name), _name(_CALLERS, options, caller_name)
    return Reading(Request(prompt, tools or (), app, settings, caller=caller), losses, refused, list(system))


def _asked(messages: list[Message], settings: dict[str, Any], losses: set[str]) -> Prompt:
    """Drops a logged answer, unless the request asks to go on from it. A chat with nothing in it is blank."""
    while messages and messages[-1]["role"] == "assistant" and settings.get("add_generation_prompt", True):
        losses.add("end with an assistant's turn, which is left out as the answer: continue_final_message is not set")
        messages.pop()
    return messages if any(one["content"].strip() or "tool_calls" in one for one in messages) else ""


def _with_system(prompt: Prompt, system: dict[str, Any], losses: set[str]) -> Prompt:
    """Puts first the system prompt that most APIs give beside the messages, unless they have it too."""
    texts = [_system_text(given, losses) for given in system.values() if prompt]
    known = as_text([one for one in as_messages(prompt) if one["role"] == "system"])
    text = "\n\n".join(text for text in dict.fromkeys(texts) if text.strip() not in known)
    return [{"role": "system", "content": text}, *as_messages(prompt)] if text else prompt


def _system_text(given: Any, losses: set[str]) -> str:
    if is_chat(parts := as_list(given)):
        return as_text(read_chat(parts, losses))
    return text_of(parts if any(fields(part).keys() & {"text", "type"} for part in parts) else given, losses)


def _is_completion_request(place: Place) -> bool:
    """A data set may have a `model` and a `prompt` too, but seldom a `max_tokens`."""
    is_body = place.key == "prompt" and all(first(place.holder, name) for name in ("model", "max_tokens"))
    return is_body or any(_COMPLETIONS.fullmatch(kind) for layer in place.layers for kind in step_kinds(layer))


def _is_rendered(text: str, place: Place, system: dict[str, Any]) -> bool:
    """In an API that always applies a template, or beside another system prompt, a user has typed the tokens."""
    is_typed = place.key in ("input", "contents") and "model" in place.holder
    return bool(_RENDERED.match(text)) and not is_typed and all(str(one).strip() in text for one in system.values())


def _values(paths: str, layers: list[dict[str, Any]]) -> list[tuple[str, Any]]:
    """Returns the paths that lead to something, each with its value, from the innermost object outwards."""
    there = ((path, layer) for layer in reversed(layers) for path in paths.split() if key(path).split(".")[0] in layer)
    return [(path, value) for path, layer in there if (value := at(layer, path)) not in (None, "[]", "{}")]


def _name(paths: str, layers: list[dict[str, Any]], fit: Callable[[object], str]) -> str:
    return next(filter(None, (fit(value) for _, value in _values(paths, layers))), "")
