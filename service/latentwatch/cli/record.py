from __future__ import annotations

from dataclasses import replace
from itertools import chain
from pathlib import Path

from pydantic import Field

from latentwatch.cli.model_options import DeepOptions, EngineOptions, ServedModelOptions
from latentwatch.cli.prompt_files import TimedOptions, timed_prompts
from latentwatch.cli.terminal import complain, progress, say
from latentwatch.errors import InputError
from latentwatch.observation.answer import MAX_ANSWER_TOKENS
from latentwatch.util.extras import need_extra


class RecordOptions(DeepOptions, EngineOptions, ServedModelOptions, TimedOptions):
    out: Path = Field(description="The recording to write. It reveals the prompts.")
    max_new_tokens: int = Field(
        32, ge=0, description=f"Tokens to generate, up to {MAX_ANSWER_TOKENS}. Beyond 32, answers are judged as wholes."
    )
    temperature: float = Field(0.0, ge=0, description="Use production's. 0 is greedy.")
    seed: int = Field(0, ge=0, lt=2**63, description="For sampling.")
    canaries: bool = Field(True, description="Record the canaries too, so that a changed model can be told.")
    max_prompt_tokens: int = Field(8192, ge=1, description="Longer prompts lose their middle, and are counted.")
    signatures: Path | None = Field(None, description="Score every token by these, as the tap would, for attacks.")


def record(options: RecordOptions) -> None:
    from latentwatch.signatures.file import load_signatures
    from latentwatch.util.files import check_writable

    need_extra("torch", "`record`")
    given = [path for path in (options.chat_template, options.signatures) if path]
    check_writable(options.out, inputs=[options.prompts, *options.deep_files, *given])
    template = options.read_template()
    signatures = load_signatures(options.signatures) if options.signatures else None
    prompts, count, start = timed_prompts(options)

    from latentwatch.engines.canaries import CanaryRunner
    from latentwatch.engines.embedded import EmbeddedEngine
    from latentwatch.engines.tracing import signals_for
    from latentwatch.wire.recording import write_recording

    model = options.load().with_template(template, options.template_arguments)
    engine = EmbeddedEngine(
        model,
        options.layers,
        chat=options.chat,
        max_prompt_tokens=options.max_prompt_tokens,
        seed=options.seed,
        signals=signals_for(model, options),
        attention=options.attention_layers,
    )
    if signatures:
        if why_not := signatures.difference(engine.stream, engine.layout):
            raise InputError(f"{options.signatures} does not fit: {why_not}.")
        if not signatures.directions:
            raise InputError(
                f"{options.signatures} has no signatures of tokens; `signatures build` makes a file that has."
            )
        engine.directions = signatures.directions
    runner = CanaryRunner(model, engine.layout, options.chat)
    canaries = runner.round(context=options.max_prompt_tokens) if options.canaries else []
    canaries = [replace(canary, time=start or canary.time) for canary in canaries]  # a replay's clock starts with them
    with progress("Recording", count) as advance:
        observations = engine.observe(prompts, options.max_new_tokens, options.temperature, advance)
        write_recording(options.out, chain(canaries, observations))
    if engine.cut_prompts:
        complain(f"{engine.cut_prompts} prompts were too long and lost their middle.")
    say(f"Recorded {count} requests to {options.out}.")
