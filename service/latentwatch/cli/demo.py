from __future__ import annotations

from typing import Literal

from pydantic import Field

from latentwatch.cli.options import Options
from latentwatch.cli.terminal import need_torch


class DemoOptions(Options):
    engine: Literal["auto", "vllm", "transformers"] = Field("auto", description="`auto` is vLLM where installed.")
    model: str = Field("HuggingFaceTB/SmolLM2-135M-Instruct", description="A chat model.")


def demo(options: DemoOptions) -> int:
    """Watch a real model learn a baseline, stay quiet, meet shifted traffic and alert."""
    need_torch("demo")
    from latentwatch.cli.demo_story import run_demo

    return run_demo(options.engine, options.model)
