"""Users' prompt files."""

Message = dict[str, str]
Prompt = str | list[Message]  # one user message, or a whole chat


def as_messages(prompt: Prompt) -> list[Message]:
    return [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt


def as_text(prompt: Prompt) -> str:
    return "\n\n".join(message["content"] for message in as_messages(prompt))
