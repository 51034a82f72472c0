"""The kind `attack`."""

from latentwatch.drift.attack.detector import AttackDetector

__all__ = ["AttackDetector"]
