"""The options that the commands which load a model share."""

from __future__ import annotations

import json
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from pydantic import Field, field_validator

from latentwatch.cli.options import Options
from latentwatch.errors import InputError, cause_of
from latentwatch.observation import MAX_LAYERS, MAX_TEXT
from latentwatch.settings import DeepSettings

if TYPE_CHECKING:
    from latentwatch.engines.loading import LoadedModel

MAX_TEMPLATE = 2**20  # characters


class ModelOptions(Options):
    dtype: Literal["auto", "float32", "bfloat16", "float16"] = Field("auto", description="`auto` is float32 on a CPU.")
    device: str = Field("auto", description="A torch device.")


class ServedModelOptions(ModelOptions):
    model: str = Field(description="A causal language model, from the hub or a folder.")
    served_model_name: str | None = Field(None, max_length=MAX_TEXT, description="The name that vLLM serves it under.")

    def load(self) -> LoadedModel:
        from latentwatch.engines.loading import load_model

        if len(name := self.served_model_name or self.model) > MAX_TEXT:
            raise InputError(f"The model's name is over {MAX_TEXT} characters; give it one with --served-model-name.")
        return replace(load_model(self.model, self.dtype, self.device), name=name)


class EngineOptions(Options):
    layers: list[int] = Field([], description="Layers to watch beside the final one, such as `8,16,24`.")
    chat: bool = Field(True, description="Apply the model's chat template, if it has one.")
    chat_template: Path | None = Field(None, description="A Jinja file to use instead, as given to vLLM.")
    default_chat_template_kwargs: str = Field(
        "", max_length=MAX_TEMPLATE, description="The template's arguments as a JSON object, as given to vLLM."
    )

    @field_validator("default_chat_template_kwargs")
    @classmethod
    def _is_object(cls, text: str) -> str:
        with suppress(ValueError, RecursionError):
            if isinstance(json.loads(text or "{}"), dict):
                return text
        raise ValueError('it should be a JSON object, such as {"enable_thinking": false}')

    @property
    def template_arguments(self) -> dict[str, Any]:
        return json.loads(self.default_chat_template_kwargs or "{}")

    def read_template(self, instead: Path | None = None) -> str:
        if not (path := instead or self.chat_template):
            return ""
        if not self.chat:
            raise InputError("A chat template has no use with --no-chat.")
        try:
            with path.open(encoding="utf-8") as file:
                template = file.read(MAX_TEMPLATE + 1)
        except (OSError, UnicodeError) as error:
            raise InputError(f"Cannot read the chat template {path}: {cause_of(error)}.") from error
        if not template.strip() or len(template) > MAX_TEMPLATE:
            raise InputError(f"The chat template {path} must have 1 to {MAX_TEMPLATE} characters.")
        return template


class DeepOptions(DeepSettings, Options):
    attention_layers: list[int] = Field(
        [], max_length=MAX_LAYERS, description="For `--attention`. By default the probe's, or the watched ones."
    )
