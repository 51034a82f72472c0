"""Users' prompt files."""

Message = dict[str, str]
Prompt = str | list[Message]  # one user message, or a whole chat
