"""What the server shows beside the monitor's reading."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass
class ServerStatus:
    listen: str = ""  # empty until taps can connect, and again once the server is stopping
    learner: str = ""  # the host of the monitor that this one follows in `--shared-dir`
    baseline_error: str = ""  # why baselines could not be reloaded or published
    canary_error: str = ""  # why the last round of canaries failed
    canary_failures: int = 0
    restarts: int = 0
