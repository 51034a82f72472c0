"""The settings of the monitor and of the server around it. docs/settings.md is generated from these."""

from __future__ import annotations

import math
import re
from contextlib import suppress
from ipaddress import IPv6Address
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, Field, SecretStr, field_validator

from latentwatch.net.address import DEFAULT_HTTP, DEFAULT_LISTEN, TcpAddress, parse_address

MIN_BASELINE_REQUESTS = 200
MAX_BASELINE_REQUESTS = 10_000
MAX_URL = 512


class DriftSettings(BaseModel, allow_inf_nan=False, extra="forbid"):
    """What decides an incident. `replay` takes the same, so that a backtest behaves as production would."""

    false_notices_per_day: float = Field(
        1.0,
        gt=0,
        le=10_000,
        description="False notices to allow a day for each stream, with all its apps, at any rate.",
    )
    alert_after: float = Field(
        300.0, ge=0, description="Seconds for which an incident must persist to become an alert."
    )
    without: list[Literal["traffic", "prompt", "attack", "answers", "flood", "profile", "pod", "deep", "model"]] = (
        Field([], description="Detectors to turn off, such as `attack,model`. They show as off, and page nobody.")
    )
    profile_interval: float = Field(60.0, ge=0, description="The fewest seconds between two measurements of the ranks.")


class MonitorSettings(DriftSettings):
    learn_requests: int | None = Field(
        None,
        ge=MIN_BASELINE_REQUESTS,
        le=MAX_BASELINE_REQUESTS,
        description="Distinct requests in a learned baseline, which is then final. Without this or --learn-for, "
        "it starts from 3000, and goes on with each app for a day.",
    )
    learn_for: float | None = Field(
        None, ge=0, description="Seconds to spread them over; 86400 takes in the daily cycle."
    )
    stale_after: float = Field(300.0, gt=0, description="Seconds without samples before a stream is idle or blind.")
    max_streams: int = Field(16, ge=1, le=1024, description="Streams watched at once; further ones are refused.")
    memory_limit: int = Field(
        0, ge=0, description="Bytes for the whole monitor; streams that would not fit are refused. 0 is no limit."
    )
    max_sources: int = Field(2048, ge=1, le=65_536, description="Taps reported on; further ones are only counted.")
    device: str = Field(
        "cpu", pattern=r"^(cpu|cuda(:[0-9]+)?)$", description="`cuda` puts covariances and deep signals on a GPU."
    )

    @property
    def baseline_requests(self) -> int:
        return self.learn_requests or 3000

    @property
    def refines(self) -> bool:
        """Whether it alerts on what it has learned so far, and goes on until each app has enough."""
        return self.learn_requests is None and self.learn_for is None

    @property
    def expects_canaries(self) -> bool:
        """Without them, nothing could end a `model` incident from before a restart."""
        return "model" not in self.without

    @property
    def is_live(self) -> bool:
        """Whether it lacks signatures or canaries by a fault. Offline, it has those that it was given."""
        return False

    @property
    def wants_traces(self) -> bool:
        return False

    @property
    def skipped_canaries(self) -> tuple[str, ...]:
        return ()

    @property
    def canary_paths(self) -> tuple[str, ...]:
        """Names the paths that this monitor sends canaries down."""
        return ()

    @property
    def canary_patience(self) -> float:
        """Seconds without a round of canaries, while traffic comes, after which that is reported."""
        return math.inf

    @property
    def queue_bytes(self) -> int:
        return 0

    def examples_to_fit(self, built_in: int) -> int:
        """Says of how many examples the monitor may come to build signatures."""
        return 0


class DeepSettings(BaseModel):
    """The deep signals. Each needs the torch extra and, live, traces from the tap."""

    lens: Path | None = Field(None, description="A file from `train lens`, or a folder from the tuned-lens library.")
    phi: Path | None = Field(None, description="A file from `train phi`.")
    attention: bool = Field(False, description="Measure attention spectra.")
    probe: Path | None = Field(None, description="A file from `train probe`. It turns `--attention` on.")

    @property
    def deep_files(self) -> list[Path]:
        return [path for path in (self.lens, self.phi, self.probe) if path]

    @property
    def wants_traces(self) -> bool:
        return self.attention or bool(self.deep_files)


class ServerSettings(DeepSettings, MonitorSettings):
    listen: str = Field(
        DEFAULT_LISTEN,
        description="Where taps connect: `unix:///PATH`, `HOST:PORT`, or `:PORT` for all of IPv4 and IPv6.",
    )
    http: str = Field(DEFAULT_HTTP, description="`HOST:PORT` for metrics, health and status.")
    external_url: str = Field(
        "", description="Where people reach the monitor's page, for the links in alerts. By default at `--http`."
    )
    request_url: str = Field(
        "", description="Makes each request id a link: a URL with `{id}` in it, such as into a tracing tool."
    )
    webhook: SecretStr = Field(SecretStr(""), description="A URL to post incidents' news to, such as Slack's.")
    webhook_level: Literal["notice", "alert"] = Field(
        "notice", description="With `alert`, it gets only alerts and their ends."
    )
    state_dir: Path = Field(
        Path("~/.local/state/latentwatch"), description="Where baselines, learning and incidents are kept."
    )
    standby: bool = Field(
        False, description="Share `--state-dir` with other such monitors: one leads, and another takes over from it."
    )
    advertise: str = Field(
        "",
        pattern=r"^[A-Za-z0-9_.:-]{0,100}$",
        description="The name or IP address at which they reach this one. By default `--listen`'s, or the host's name.",
    )
    baseline: str | None = Field(None, description="A baseline file, folder or URL to use instead of learning one.")
    wait_for_baseline: bool = Field(False, description="Start before a learner has put anything at `--baseline`.")
    shared_dir: Path | None = Field(
        None,
        description="A volume for a model's replicas. One learns, with its state there; the others follow it.",
    )
    publish: SecretStr = Field(SecretStr(""), description="A URL to PUT the base model's baseline to when it changes.")
    record: Path | None = Field(
        None, description="Save live observations here, under a numbered name if it exists. They reveal prompts."
    )
    record_mb: float = Field(1024.0, gt=0, le=2**30, description="Recording stops at this size.")
    ingest_mb: float = Field(
        128.0, gt=0, le=2**16, description="Memory for observations that wait; more are shed and counted."
    )
    canary_url: list[str] = Field([], description="A vLLM server to send canaries to; repeat it for several.")
    find_vllm: bool | None = Field(
        None,
        description="Send them where the taps on this machine say that vLLM is. On unless `--canary-url` is given.",
    )
    canary_interval: float = Field(120.0, ge=1, description="Seconds between rounds of canaries.")
    canary_skip: list[Literal["long_context", "full_context", "decode", "cache", "reply", "adapters"]] = Field(
        [], description="Paths to send no canaries down, such as `cache` where prefix caching is off."
    )
    canary_api_key: SecretStr = Field(SecretStr(""), description="vLLM's API key.")
    canary_api_key_file: Path | None = Field(None, description="A file with that key, read again when it changes.")
    signatures: list[Path] = Field([], description="A file from `signatures build`; repeat it for several models.")
    build_signatures: bool = Field(
        True,
        description="Through the canaries' server, build and keep signatures for each model that no given file fits.",
    )
    signature_rate: float = Field(2.0, ge=0.05, le=1000, description="Requests a second for that, at most.")
    signature_examples: int | None = Field(None, description="How many built-in examples it sends; by default all.")
    socket_mode: str = Field(
        "600",
        pattern="^0?6(00|60|66)$",
        description="The socket's permissions: 600; 660; or 666 in a pod's own volume.",
    )
    token: SecretStr = Field(
        SecretStr(""), description="The taps' bearer token. It lets them send samples, and nothing else."
    )
    token_file: Path | None = Field(
        None, description="A file with that token, which wins over `--token`. It and the TLS files reload."
    )
    secrets_dir: Path | None = Field(
        None,
        description="Holds `read-token`, `operator-token` and `state-key`. Missing ones are made, here or else in "
        "`~/.config/latentwatch`. Keep it off the state's volume.",
    )
    read_token: SecretStr = Field(
        SecretStr(""), description="In place of that file. Given so, the page and the routes need it on loopback too."
    )
    operator_token: SecretStr = Field(SecretStr(""), description="In place of that file.")
    public_page: bool = Field(False, description="Serve the page and the routes beyond loopback without a token.")
    tls_cert: Path | None = Field(None, description="The monitor's certificate. Turns TLS on.")
    tls_key: Path | None = Field(None, description="Its private key.")
    tls_client_ca: Path | None = Field(None, description="Accept only callers with a certificate from this CA.")
    allow_unauthenticated: bool = Field(False, description="Listen beyond loopback without a token or client CA.")
    weights: str | None = Field(None, description="For `--lens`: the model's checkpoint, if not where it was trained.")
    threads: int = Field(1, ge=1, le=256, description="Threads for linear algebra.")

    @property
    def expects_canaries(self) -> bool:
        return bool(self.canary_url or self.finds_vllm) and "model" not in self.without

    @property
    def finds_vllm(self) -> bool:
        """Only a tap on this machine, of a known user or with the token, may say where the API key goes."""
        address = parse_address(self.listen)
        is_local = not isinstance(address, TcpAddress) or (address.is_loopback and not self.allow_unauthenticated)
        return is_local and (not self.canary_url if self.find_vllm is None else self.find_vllm)

    @property
    def skipped_canaries(self) -> tuple[str, ...]:
        return tuple(self.canary_skip)

    @property
    def builds_signatures(self) -> bool:
        return bool(self.canary_url or self.finds_vllm) and self.build_signatures and "attack" not in self.without

    @property
    def is_live(self) -> bool:
        return True

    @property
    def canary_paths(self) -> tuple[str, ...]:
        paths = ("weights", "template", "long_context", "decode", "cache")
        return tuple(path for path in paths if self.expects_canaries and path not in self.canary_skip)

    @property
    def canary_patience(self) -> float:
        return max(900.0, 5 * self.canary_interval) if self.expects_canaries else math.inf

    @property
    def queue_bytes(self) -> int:
        return int(self.ingest_mb * 2**20)

    def examples_to_fit(self, built_in: int) -> int:
        return (self.signature_examples or built_in) if self.builds_signatures else 0

    @field_validator("external_url")
    @classmethod
    def _check_link(cls, url: str) -> str:
        """It becomes a metric's label, so it must hold no password. A pod's IPv6 address arrives without brackets."""
        if parts := re.fullmatch(r"(https?://)([0-9a-fA-F:]+)(:[0-9]+(?:/.*)?)", url):
            with suppress(ValueError):
                url = f"{parts[1]}[{IPv6Address(parts[2])}]{parts[3]}"
        if url and not (len(url) <= MAX_URL and re.fullmatch(r"https?://[][\w.:-]+(/[\w./:%~+=-]*)?", url, re.ASCII)):
            raise ValueError("it should be of the form http(s)://HOST[:PORT][/PATH]")
        return url.rstrip("/")

    @field_validator("request_url")
    @classmethod
    def _check_template(cls, url: str) -> str:
        """Clients choose ids, so an id must not choose the host."""
        if url and not (len(url) <= 8 * MAX_URL and re.fullmatch(r"https?://[^/?#{\\\s]+[/?#].*\{id}.*", url)):
            raise ValueError("it should be of the form http(s)://HOST/PATH, with {id} after the host")
        return url

    @field_validator("webhook")
    @classmethod
    def _check_webhook(cls, url: SecretStr) -> SecretStr:
        text = url.get_secret_value().strip()
        if text and not re.fullmatch(r"https?://([\w.-]+|\[[0-9a-fA-F:]+])(:[0-9]{1,5})?([/?][!-~]*)?", text, re.ASCII):
            raise ValueError("it should be of the form http(s)://HOST[:PORT][/PATH], without a user or a password")
        return SecretStr(text)

    @field_validator("token", "read_token", "operator_token", "canary_api_key", "publish")
    @classmethod
    def _strip(cls, secret: SecretStr) -> SecretStr:
        """A Secret made from a file usually ends in a line break."""
        return SecretStr(secret.get_secret_value().strip())
