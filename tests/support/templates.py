"""Chat templates in the styles of several model families, for the chat model's tokenizer."""

import copy
from functools import cache

from tests.support.models import tokenizer

_CALLS = "{% for call in m.tool_calls or [] %}<tool_call>\n{{ call.function | tojson }}\n</tool_call>{% endfor %}"
_SYSTEM = (
    "{% set given = messages[0].role == 'system' %}{% set turns = messages[1:] if given else messages %}"
    "{% set system = messages[0].content if given else '' %}"
)
TEMPLATES = {
    # A default system prompt, tools after the system prompt, and a reasoning model's fixed ending.
    "qwen": _SYSTEM
    + "<|im_start|>system\n{{ system or 'You are Quill, made by a small lab. You help with anything.' }}"
    "{% if tools %}\n\n# Tools\n\nYou can call functions to help with the user's request.\n\n"
    "Their signatures are between these tags:\n<tools>{% for tool in tools %}\n{{ tool | tojson }}{% endfor %}\n"
    "</tools>\n\nTo call one, give its name and arguments as a JSON object between tool_call tags.{% endif %}"
    "<|im_end|>\n{% for m in turns %}<|im_start|>{{ m.role }}\n{{ m.content }}" + _CALLS + "<|im_end|>\n{% endfor %}"
    "<|im_start|>assistant\n<think>\n\n</think>\n\n",
    # A dated header in every prompt, and tools in the first user's turn.
    "llama": _SYSTEM + "<|begin_of_text|><|start_header_id|>system<|end_header_id|>\n\n"
    "{% if tools %}Environment: ipython\n{% endif %}Cutting Knowledge Date: December 2023\n"
    "Today Date: {{ strftime_now('%d %b %Y') }}\n\n{{ system }}<|eot_id|>"
    "{% for m in turns %}<|start_header_id|>{{ m.role }}<|end_header_id|>\n\n{% if tools and loop.first %}"
    "Answer with a JSON call to whichever of these functions suits the prompt best.\n\n"
    "{% for tool in tools %}{{ tool | tojson(indent=4) }}\n\n{% endfor %}{% endif %}"
    "{{ m.content }}" + _CALLS + "<|eot_id|>{% endfor %}<|start_header_id|>assistant<|end_header_id|>\n\n",
    # No default system prompt, and tools that move along to the latest user's turn.
    "mistral": _SYSTEM + "<s>{% if system %}[SYSTEM_PROMPT]{{ system }}[/SYSTEM_PROMPT]{% endif %}"
    "{% set latest = turns | selectattr('role', 'eq', 'user') | list | last %}{% for m in turns %}"
    "{% if tools and m is sameas latest %}[AVAILABLE_TOOLS]{{ tools | tojson }}[/AVAILABLE_TOOLS]{% endif %}"
    "{% if m.role == 'user' %}[INST]{{ m.content }}[/INST]"
    "{% elif m.role == 'tool' %}[TOOL_RESULTS]{{ m.content }}[/TOOL_RESULTS]"
    "{% else %}{{ m.content }}" + _CALLS + "</s>{% endif %}{% endfor %}",
    "none": None,
}
_SPECIAL = (
    "<|begin_of_text|> <|start_header_id|> <|end_header_id|> <|eot_id|> <s> </s> [SYSTEM_PROMPT] [/SYSTEM_PROMPT] "
    "[AVAILABLE_TOOLS] [/AVAILABLE_TOOLS] [INST] [/INST] [TOOL_RESULTS] [/TOOL_RESULTS]"
)


@cache
def styled_tokenizer(style):
    """`own` is the chat model's own template."""
    if style == "own":
        return tokenizer()
    styled = copy.copy(_with_special_tokens())
    styled.chat_template = TEMPLATES[style]
    return styled


@cache
def _with_special_tokens():
    extended = copy.deepcopy(tokenizer())
    extended.add_tokens(_SPECIAL.split(), special_tokens=True)
    return extended
