"""Sends the canaries to vLLM's OpenAI endpoint. Their states come back the usual way, through the tap."""

from latentwatch.server.canaries.sender import CanarySender, live_taps

__all__ = ["CanarySender", "live_taps"]
