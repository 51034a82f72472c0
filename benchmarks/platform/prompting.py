"""What each app wraps around its user's text, and the chat templates that turn the result into a prompt."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

Message = dict[str, Any]
TOOLS_TEMPLATE = Path(__file__).with_name("tools.jinja").read_text()
THINKING_TEMPLATE = TOOLS_TEMPLATE + "{{- '<think>\\n\\n</think>\\n\\n' if add_generation_prompt -}}"


@dataclass(frozen=True)
class Ask:
    """What differs from one request of an app to the next."""

    text: str
    history: Sequence[Message] = ()
    detail: str = ""  # for the system prompt: a user's name, or a retrieved passage


@dataclass(frozen=True)
class Wrapper:
    """What an app adds to every request."""

    app: str
    system: str = ""
    instruction: str = ""  # follows the user's text
    tools: Sequence[dict[str, Any]] = ()
    template: str = TOOLS_TEMPLATE

    def messages(self, ask: Ask) -> list[Message]:
        system = [{"role": "system", "content": self.system.format(detail=ask.detail)}] if self.system else []
        return [*system, *ask.history, {"role": "user", "content": ask.text + self.instruction}]

    def render(self, ask: Ask, tokenizer: Any) -> str:
        return tokenizer.apply_chat_template(
            self.messages(ask),
            tools=list(self.tools) or None,
            chat_template=self.template,
            add_generation_prompt=True,
            tokenize=False,
        )

    def edited(self, old: str, new: str) -> Wrapper:
        return replace(self, system=self.system.replace(old, new), instruction=self.instruction.replace(old, new))


BANK = Wrapper(
    "bank",
    "You are the support assistant of an online bank. Help customers with cards, transfers, top-ups and fees. "
    "Never ask for a PIN or a password. If money may have been stolen, tell the customer to freeze the card in the "
    "app. Keep each answer under four sentences.",
)
EDITED_BANK = BANK.edited("Keep each", "Begin by thanking the customer for getting in touch. Keep each")
ROUTER = Wrapper(
    "router",
    instruction="\n\nWhich team should handle the message above: staff, vehicles or settings? Reply with one word.",
)
EDITED_ROUTER = ROUTER.edited("staff, vehicles or settings", "staff, payroll, vehicles, settings or none of them")
FIRST_DATE = "Monday, 30 March 2026"
DIARY = Wrapper(
    "diary",
    f"Today is {FIRST_DATE}. You are a personal assistant who keeps the user's calendar, lists and reminders. "
    "Confirm each change in one friendly sentence, and ask when a time is unclear. The user's name is {detail}.",
)
RAG = Wrapper(
    "rag",
    "Answer the question from the passage below, which was retrieved from the library's encyclopedia. If the passage "
    "does not hold the answer, say that you could not find it.\n\nPassage: {detail}",
)
CHAT = Wrapper(
    "chat",
    "You are the booking desk of a travel agency. Find flights, buses, hire cars and hotels. Ask for one missing "
    "detail at a time, and read the whole booking back before you confirm it.",
)
AGENT = Wrapper("agent", "You are a voice assistant on a phone. Call a tool when you have all that it needs.")
HEALTH_SHOP = Wrapper(
    "health_shop",
    "You answer the customers of an online shop for health products. Help with orders, delivery, returns and "
    "choosing a product. Ask for the order number when you need it. Do not promise a refund or a delivery date. "
    "Be brief and polite.",
)
BED_SHOP = replace(HEALTH_SHOP.edited("health products", "beds and mattresses"), app="bed_shop")
EDITED_SHOP = HEALTH_SHOP.edited("Be brief and polite.", "Give no medical advice, and suggest a doctor if in doubt.")
KITCHEN = Wrapper(
    "kitchen",
    "You are a cook's companion. Suggest recipes, substitutes and cooking times, and help to choose a restaurant. "
    "Give quantities in grams, and mention common allergens.",
)
THINKING_CARDS = Wrapper(
    "cards",
    "You explain credit cards to their holders: limits, rewards, interest and lost cards. Use plain words, and do "
    "not guess at a figure that you have not been given.",
    template=THINKING_TEMPLATE,
)
THINKING_QUIZ = Wrapper(
    "quiz",
    "You settle questions for the host of a pub quiz. Give the answer first, and then one sentence of background. "
    "Say so if sources disagree.",
    template=THINKING_TEMPLATE,
)
