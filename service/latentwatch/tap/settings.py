"""The tap's settings, from `LATENTWATCH_*` variables. A bad one is reported and replaced by its default."""

from __future__ import annotations

import difflib
import socket
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, PositiveInt, SecretStr, ValidationError, field_validator

from latentwatch.observation import MAX_LAYERS, MAX_TEXT
from latentwatch.observation.callers import CallerMode, caller_name

PREFIX = "LATENTWATCH_"
TIME_SHARE = 0.005


class TapSettings(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    target: str = Field("", description="The monitor: `unix:///PATH` or `HOST:PORT`. Unset, the plugin does nothing.")
    layers: tuple[PositiveInt, ...] = Field(
        (), max_length=MAX_LAYERS - 1, description="Layers to watch beside the final one, such as `8,16,24`."
    )
    sample_rate: float = Field(10.0, gt=0, le=10_000, description="The most requests a second that an engine samples.")
    answer_rate: float = Field(
        1000.0, ge=0, le=1e7, description="Tokens a second for following sampled requests to their ends; 0 is none."
    )
    time_budget: float | None = Field(
        None,
        gt=0,
        le=1,
        description="The share of the engine's time that the tap may take, beyond which it samples less. By default "
        "0.005, raised in proportion if either rate above is.",
    )
    trace_rate: float = Field(
        0.0, ge=0, le=100, description="Of those, the most a second to trace for the deep signals. Traces reveal text."
    )
    attention_layers: tuple[PositiveInt, ...] = Field(
        (), max_length=MAX_LAYERS, description="Layers whose queries and keys go into a trace."
    )
    keywords: bool = Field(
        False, description="Send words of each sampled prompt's latest turn, for incidents' keywords. They reveal text."
    )
    callers: CallerMode = Field(
        "plain", description="How to send who made a request: `plain`, `hashed` (16 digits of SHA-256), or `off`."
    )
    caller_salt: SecretStr = Field(SecretStr(""), description="Goes before a caller's name as it is hashed.")
    queue_mb: float = Field(64.0, gt=0, le=4096, description="Memory for samples that wait to be sent.")
    max_adapters: int = Field(8, ge=0, le=256, description="LoRA adapters that get a stream; others go unsampled.")
    pod: str = Field(default_factory=socket.gethostname, max_length=MAX_TEXT, description="This pod's name.")
    role: str = Field("", max_length=MAX_TEXT, description="`prefill` or `decode`, where they are split.")
    token: SecretStr = Field(SecretStr(""), description="The monitor's bearer token.")
    token_file: Path | None = Field(
        None, description="A file with the token, read again when it changes. It wins over `LATENTWATCH_TOKEN`."
    )
    target_ca: Path | None = Field(None, description="The CA certificate that signed the monitor's. Turns TLS on.")
    target_cert: Path | None = Field(None, description="The tap's certificate, for mutual TLS.")
    target_key: Path | None = Field(None, description="Its private key.")

    def name_caller(self, given: object) -> str:
        return caller_name(given, self.callers, self.caller_salt.get_secret_value())

    @property
    def time_share(self) -> float:
        usual = TapSettings.model_fields
        raised = max(self.sample_rate / usual["sample_rate"].default, self.answer_rate / usual["answer_rate"].default)
        return self.time_budget or min(TIME_SHARE * max(raised, 1.0), 1.0)

    @field_validator("layers", "attention_layers", mode="before")
    @classmethod
    def _split(cls, value: Any) -> Any:
        return value.strip("[]").replace(",", " ").split() if isinstance(value, str) else value


def read_settings(environment: Mapping[str, str]) -> tuple[TapSettings, list[str]]:
    """The settings, and a sentence for each mistake in them."""
    values: dict[str, str] = {}
    mistakes = []
    for variable, value in environment.items():
        name = variable.removeprefix(PREFIX).lower()
        if not variable.startswith(PREFIX) or not value.strip():
            continue
        if name in TapSettings.model_fields:
            values[name] = value.strip()
        elif close := difflib.get_close_matches(name, TapSettings.model_fields, 1, 0.8):
            mistakes.append(f"{variable} is not a setting; did you mean {PREFIX}{close[0].upper()}?")
    try:
        return TapSettings.model_validate(values), mistakes
    except ValidationError as error:
        for name, cause in {str(problem["loc"][0]): problem["msg"] for problem in error.errors()}.items():
            del values[name]
            values |= {name: "off"} if name == "callers" else {}  # whoever set it did not want them plain
            mistakes.append(f"{PREFIX}{name.upper()} is ignored: {cause}.")
        return TapSettings.model_validate(values), mistakes
