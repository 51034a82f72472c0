"""Streams and their phases, the pipeline that judges each batch, and what the monitor shows."""

from latentwatch.monitor.monitor import Monitor

__all__ = ["Monitor"]
