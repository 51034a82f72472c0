"""Ways to run prompts through a model."""
