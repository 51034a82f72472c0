"""The formats of a record: where each has its prompt, and what else of it reaches the model."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from latentwatch.prompts.messages import first_turn, shown_branch
from latentwatch.prompts.spans import span_prompt
from latentwatch.prompts.values import key

SPAN, CHAT, PROMPT, QUESTION, LOOSE, LAST = range(6)  # ranks; from LOOSE on, a log may mean something else by the name


class Format(NamedTuple):
    rank: int  # among an object's fields the lowest decides, and two of one rank are ambiguous
    paths: str  # at which it has its prompt
    signs: str = ""  # fields beside a text that make it a whole request
    stored: str = ""  # fields of such a request that stand for text which it does not hold
    joined: str = ""  # fields whose text follows the prompt's
    decode: Callable[[Any, dict[str, Any]], Any] = lambda prompt, beside: prompt


FORMATS = {
    "OpenTelemetry's GenAI, OpenLLMetry": Format(SPAN, "gen_ai.input.messages gen_ai.prompt", decode=span_prompt),
    "OpenInference": Format(SPAN, "llm.input_messages llm.prompts", decode=span_prompt),
    "Vercel": Format(SPAN, "ai.prompt.messages", decode=span_prompt),
    "MLflow": Format(SPAN, "mlflow.spanInputs"),
    "OpenAI's chat, Anthropic, Bedrock, LangChain": Format(CHAT, "messages", signs="call_type"),
    "ShareGPT and other chats": Format(CHAT, "conversations chat_messages input_messages"),
    "ChatGPT": Format(CHAT, "mapping", decode=shown_branch),
    "OpenAI's completions": Format(PROMPT, "prompt prompts", signs="model call_type"),
    "Alpaca, Dolly": Format(QUESTION, "instruction", joined="input context"),
    "Questions": Format(QUESTION, "question query user_prompt"),
    "OpenAI's Responses": Format(LOOSE, "input", signs="model instructions call_type", stored="conversation prompt.id"),
    "Texts": Format(LOOSE, "text content message"),
    "Gemini": Format(LAST, "contents", signs="model"),
    "MT-Bench": Format(LAST, "turns", decode=first_turn),
    "A function's arguments, a chat or its id": Format(LAST, "inputs args conversation"),
}
# What may stand beside the prompt in any format.
SYSTEM = ("system_prompt", "system_message", "system_instruction", "system_instructions")  # also in objects around it
OWN_SYSTEM = ("system", "instructions")
TOOLS = ("tools", "functions", "tool_config")
# These would have reached the model, and are not read: the record is refused.
REFUSED = "previous_response_id cached_content prompt_variables chat_history history.0 preamble suffix prompt_embeds"
REFUSED += " chat_template"
# These may have: the prompt is read, and they are named.
NOTED = "context contexts passage image images files attachments truncate_prompt_tokens thinking_config response_schema"
UNSEARCHED = re.compile(r"response|output|completion|choices|answer|expected|error|tools|functions|(chat)?history")

_BY_PATH = {key(path): one for one in FORMATS.values() for path in one.paths.split()}
PROMPT_NAMES = frozenset(path for path in _BY_PATH if "." not in path)


@dataclass(frozen=True)
class Place:
    """A field of a record."""

    path: tuple[str, ...] = ()
    layers: tuple[dict[str, Any], ...] = ()  # the `fields` of each object on the way, the outermost first
    named: bool = False  # the user has chosen this very field
    in_span: bool = False

    @property
    def name(self) -> str:
        return ".".join(self.path)

    @property
    def key(self) -> str:
        return key(self.path[-1]) if self.path else ""

    @property
    def holder(self) -> dict[str, Any]:
        return self.layers[-1] if self.layers else {}

    @cached_property
    def format(self) -> Format | None:
        ends = (key(".".join(self.path[-steps:])) for steps in (3, 2, 1))
        return next((_BY_PATH[end] for end in ends if end in _BY_PATH), None)

    @property
    def rank(self) -> int:
        return self.format.rank if self.format else LAST
