"""What the server shows beside the monitor's reading."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass
class ServerStatus:
    listen: str = ""  # empty until taps can connect, and again once the server is stopping
    baseline_error: str = ""  # why the last reload of `--baseline` failed
    canary_error: str = ""  # why the last round of canaries failed
    canary_failures: int = 0
