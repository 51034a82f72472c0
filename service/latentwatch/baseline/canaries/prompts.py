"""Holds the canaries' texts. Baselines store their states by name, so a released text must never change."""

from __future__ import annotations

from latentwatch.prompts import Message, Request

CANARY_PROMPTS = {
    "fact": "Which river flows through Vienna, Budapest and Belgrade?",
    "sum": "A crate holds 24 bottles. How many crates are needed for 300 bottles?",
    "code": "Write a Python function that returns the second largest number in a list.",
    "poem": "Compose four lines about a lighthouse in winter.",
    "advice": "My bread comes out dense every time. What should I change?",
    "translate": "Translate into French: the library closes early on Saturdays.",
    "spanish": "\u00bfCu\u00e1les son las ventajas de viajar en tren?",
    "json": 'Return this as JSON with the keys "item" and "count": three green folders.',
    "summary": "Shorten to one sentence: The meeting moved to Thursday because the room was being painted, "
    "and everyone agreed to bring their own figures.",
    "opinion": "Is it better to learn the piano or the guitar first? Give one reason.",
    "science": "Explain why ice floats on water.",
    "greeting": "Good morning! How are you today?",
}

PLAIN_PROMPTS = {
    f"plain_{name}": f"Question: {CANARY_PROMPTS[name]}\nAnswer:"
    for name in ("fact", "sum", "code", "poem", "advice", "translate", "opinion", "science")
}

OPENINGS = {  # to be continued
    "story": "The ferry left at dawn, and by the time the island came into view the passengers had",
    "recipe": "To make a simple vegetable soup, first chop two onions and a carrot, and then",
    "program": "def mean(values):\n    total = 0\n    for value in values:\n        total",
}

_SYSTEM: list[Message] = [{"role": "system", "content": "You work for a garden centre. Answer in a cheerful sentence."}]
_HISTORY: list[Message] = [
    {"role": "user", "content": "Name a plant for a shady balcony."},
    {"role": "assistant", "content": "A fern would do well there, if you keep its soil moist."},
    {"role": "user", "content": "Do you have it in stock?"},
]
_CALL_ID = "call00001"  # Mistral's templates take only nine letters and digits
_CALL = {"id": _CALL_ID, "type": "function", "function": {"name": "stock", "arguments": '{"plant": "fern"}'}}
_TOOL_USE: list[Message] = [
    {"role": "assistant", "content": "", "tool_calls": [_CALL]},
    {"role": "tool", "tool_call_id": _CALL_ID, "content": "Sold out until spring. Ivy is on offer instead."},
]
_PARAMETERS = {"type": "object", "properties": {"plant": {"type": "string", "description": "Its common name."}}}
_TOOL = {"name": "stock", "description": "Looks a plant up in the stock list.", "parameters": _PARAMETERS}

TURN_PROMPTS = {  # each adds a kind of turn, since some templates refuse a system turn, and many refuse tools
    "turns_history": Request(_HISTORY),
    "turns_system": Request(_SYSTEM + _HISTORY),
    "turns_tools": Request(_SYSTEM + _HISTORY + _TOOL_USE, [{"type": "function", "function": _TOOL}]),
}

CALL_REQUEST = Request(
    [{"role": "user", "content": "Use the tool to look up the plant fern."}], [{"type": "function", "function": _TOOL}]
)

FULL_CONTEXTS = tuple(2**power for power in range(20, 12, -1))  # a live server also gets the longest that it can take
LONG_CONTEXTS = (4096, 2048, 1024, 512, 256)  # there is a long canary for each; it fills about four fifths
_TOKENS_PER_ENTRY = 17  # it has about 14, and more in a small vocabulary
# The lists' lengths have no common factor, so that no entry comes twice.
_WHO = "baker|teacher|pilot|farmer|painter|doctor|sailor|student|driver|writer|singer"
_DID = "carried|sold|found|repaired|borrowed|counted|cleaned"
_WHAT = "two chairs|a blue coat|some old maps|a wooden box|five candles|a small clock|the garden tools|a red bicycle"
_WHERE = "near the bridge|at the market|behind the school|in the station|beside the river|on the hill|at the harbour"
_WHERE += "|in the library|outside the mill|under the tower|by the lake|in the square|at the gate"
_WHEN = "before the rain began|while the bells rang|after a long lunch|as the sun went down|early in the morning"


def village_diary(context: int) -> str:
    """Writes a text that fits a context of so many tokens, and whose end asks for what its beginning says."""
    parts = [words.split("|") for words in (_WHO, _DID, _WHAT, _WHERE, _WHEN)]
    entries = (
        "The {} {} {} {} {}.".format(*(words[entry % len(words)] for words in parts))
        for entry in range((context - 64) // _TOKENS_PER_ENTRY)
    )
    key = "The key to the village hall is kept"
    lines = ("A village diary.", f"{key} inside a yellow teapot.", " ".join(entries), f"As it says: {key} inside a")
    return "\n".join(lines)
