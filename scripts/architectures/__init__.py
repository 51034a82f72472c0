"""Counts the newest vLLM's text architectures whose every layer the tap can watch, for docs/architectures.md."""
