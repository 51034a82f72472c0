"""`latentwatch demo`: its story, its live view and its prompts."""
