"""The options that the commands which load a model share."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Literal

from pydantic import Field

from latentwatch.cli.options import Options
from latentwatch.errors import InputError
from latentwatch.observation import MAX_LAYERS, MAX_TEXT
from latentwatch.settings import DeepSettings

if TYPE_CHECKING:
    from latentwatch.engines.loading import LoadedModel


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


class DeepOptions(DeepSettings, Options):
    attention_layers: list[int] = Field(
        [], max_length=MAX_LAYERS, description="For `--attention`. By default the probe's, or the watched ones."
    )
