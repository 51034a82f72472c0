"""The options that the commands which load a model share."""

from __future__ import annotations

from typing import Literal

from pydantic import Field

from latentwatch.cli.options import Options
from latentwatch.observation import MAX_LAYERS
from latentwatch.settings import DeepSettings


class ModelOptions(Options):
    dtype: Literal["auto", "float32", "bfloat16", "float16"] = Field("auto", description="`auto` is float32 on a CPU.")
    device: str = Field("auto", description="A torch device.")


class DeepOptions(DeepSettings, Options):
    attention_layers: list[int] = Field(
        [], max_length=MAX_LAYERS, description="For `--attention`. By default the probe's, or the watched ones."
    )
