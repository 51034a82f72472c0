"""What the server shows beside the monitor's reading."""

from __future__ import annotations

from dataclasses import dataclass, field


@dataclass(frozen=True)
class BuildProgress:
    model: str
    revision: str
    done: int  # with the skipped ones
    examples: int
    skipped: int
    seconds_left: float | None = None


@dataclass
class ServerStatus:
    listen: str = ""  # empty until taps can connect, and again once the server is stopping
    learner: str = ""  # the host of the monitor that this one follows in `--shared-dir`
    lease_error: str = ""  # why a monitor with `--standby` cannot use the lease, or lead
    credential_errors: dict[str, str] = field(default_factory=dict)  # by file: why the old content is still in use
    certificate_warning: str = ""  # when it expires, if that is soon
    knows_vllm: bool = False  # an address to send canaries to
    baseline_error: str = ""  # why baselines could not be reloaded or published
    canary_error: str = ""  # why the last round of canaries failed
    canary_pause: str = ""  # which servers are left alone
    canary_failures: int = 0
    restarts: int = 0
    external_url: str = ""  # of the page
    webhook_error: str = ""  # why its last post failed
    signature_build: BuildProgress | None = None
    signature_builder: str = ""  # the host of the monitor whose build this one waits for
    signature_build_error: str = ""  # why the build does not advance
    signature_file_error: str = ""  # why given signatures could not be reloaded, or built ones stored
