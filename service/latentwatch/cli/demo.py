from __future__ import annotations

from typing import Literal

from pydantic import Field

from latentwatch.cli.options import Options
from latentwatch.util.extras import need_extra


class DemoOptions(Options):
    engine: Literal["auto", "vllm", "transformers"] = Field("auto", description="`auto` is vLLM where installed.")
    model: str = Field("HuggingFaceTB/SmolLM2-135M-Instruct", description="A chat model.")
    stay: bool = Field(False, description="Keep the monitor and its page up at the end, until Ctrl-C.")


def demo(options: DemoOptions) -> int:
    need_extra("torch", "`demo`")
    from latentwatch.demo.story import run_demo

    return run_demo(options.engine, options.model, options.stay)
