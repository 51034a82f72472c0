from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median_low
from typing import TYPE_CHECKING, Literal

from pydantic import Field

from latentwatch.cli.model_options import ServedModelOptions
from latentwatch.cli.options import HtmlOptions
from latentwatch.cli.prompt_files import FORMATS, FieldOptions, opened_prompts, tell_reading
from latentwatch.cli.terminal import complain, progress, say, table
from latentwatch.observation import MAX_LAYERS, choose_layers
from latentwatch.util.extras import need_extra
from latentwatch.util.files import check_writable
from latentwatch.views.reports.console import console

if TYPE_CHECKING:
    from latentwatch.engines.loading import LoadedModel
    from latentwatch.research.signals.trained import Trained
    from latentwatch.research.training.loop import Schedule
    from latentwatch.research.training.text import Text


class TrainOptions(ServedModelOptions, FieldOptions):
    out: Path = Field(description="The file to write. Run again after an interruption, it resumes from OUT.checkpoint.")

    @property
    def checkpoint(self) -> Path:
        return self.out.with_name(f"{self.out.name}.checkpoint")


class TextOptions(TrainOptions):
    text: Path = Field(description=f"Documents like the model's answers. {FORMATS}")
    steps: int = Field(120, ge=1, le=10**7, description="The default is for a small model on a CPU; more is better.")
    batch: int = Field(2, ge=1, le=4096, description="Sequences in a step.")
    context: int = Field(129, ge=8, le=32_768, description="Tokens in a sequence.")
    learning_rate: float = Field(1.0, gt=0, le=100, description="As a multiple of the usual.")


class PhiOptions(TextOptions):
    layer: int | None = Field(None, description="The layer to read; the tap must watch it. By default at half depth.")
    beta: float = Field(1.0, gt=0, le=1e6, description="PHi's weight beside the change to the model's predictions.")


class ProbeOptions(TrainOptions, HtmlOptions):
    answers: Path = Field(description="A prompt file whose records also have the model's `response`, and `correct`.")
    attention_layers: list[int] = Field([], max_length=MAX_LAYERS, description="By default the four watched ones.")
    feature: Literal["lap_eigvals", "attn_eigvals", "attn_log_det"] = Field("lap_eigvals", description="What it reads.")
    top: int = Field(10, ge=1, le=100, description="Eigenvalues of each head.")
    cache_block: int | None = Field(
        None,
        ge=1,
        le=4096,
        description="vLLM's `--block-size`, for a probe on what its prefix cache leaves to compute.",
    )
    chat: bool = Field(True, description="Apply the model's chat template, if it has one.")


def lens(options: TextOptions) -> None:
    with _on_text(options) as (model, text, schedule):
        from latentwatch.research.training.lens import train_lens

        figures = _save(train_lens(model, text, schedule), options)
    rows = [(n, figures[f"kl/{n}"], figures[f"logit_lens_kl/{n}"]) for n in range(model.config.num_hidden_layers)]
    console().print(table(("layer", "held-out KL, nats", "logit lens"), rows))
    if worse := [layer for layer, tuned, untuned in rows if tuned >= untuned]:
        complain(f"At layers {worse} it is no better than the logit lens; give it more --steps and more text.")


def phi(options: PhiOptions) -> None:
    with _on_text(options) as (model, text, schedule):
        from latentwatch.research.training.phi import has_collapsed, train_phi

        layer = options.layer or median_low(choose_layers(model.config.num_hidden_layers))
        figures = _save(train_phi(model, text, schedule, layer, options.beta), options)
    say(f"At layer {layer}, on held-out text, the KL is {figures['kl']:.3g} nats for each dimension, and")
    say(f"{figures['active_share']:.0%} of the dimensions are in use.")
    with_it, without = figures["next_token_loss"], figures["next_token_loss_without"]
    say(f"The next-token loss is {with_it:.3g} with the bottleneck, and {without:.3g} without.")
    if has_collapsed(figures):
        complain("The posterior has collapsed, so the signal means nothing. Try a lower --beta or a later --layer.")


def probe(options: ProbeOptions) -> None:
    from latentwatch.research.training.labelled import read_answers

    _check(options, options.answers)
    need_extra("probe", "`train probe`")
    options.check_html([options.answers, options.out])
    answers = read_answers(file := options.file(options.answers))
    tell_reading(file)

    from latentwatch.research.signals.attention import ProbeSettings
    from latentwatch.research.training.probe import train_probe
    from latentwatch.research.training.survey import Survey

    model = options.load()
    watched = choose_layers(model.config.num_hidden_layers, options.attention_layers)
    layers = tuple(sorted(set(options.attention_layers))) or watched
    settings = ProbeSettings(layers=layers, feature=options.feature, top=options.top, cache_block=options.cache_block)
    survey = Survey(model, options.top) if options.html else None
    with _reporting("Reading answers", len(answers)) as report:
        found = _save(train_probe(model, answers, settings, options.chat, options.checkpoint, report, survey), options)
    span = f"{found['auroc_low']:.2f} to {found['auroc_high']:.2f}"
    say(f"On {found['held_out']:.0f} held-out answers, the AUROC is {found['auroc']:.2f} ({span}).")
    say(f"It flags {found['wrong_flagged']:.0%} of the wrong ones and {found['right_flagged']:.0%} of the right ones.")
    say(f"The tap needs LATENTWATCH_ATTENTION_LAYERS={','.join(map(str, layers))}.")
    if found["left_out"]:
        complain(f"{found['left_out']:.0f} answers were too short or too long, and were left out.")
    if found["auroc_low"] <= 0.5:
        complain("That is no better than chance; do not rely on this probe.")
    if options.html and survey:
        from latentwatch.views.reports.probe import write_probe

        write_probe(model.name, settings, found, survey.separations(), options.html)


def _check(options: TrainOptions, source: Path) -> None:
    need_extra("torch", "`train`")
    check_writable(options.out, inputs=[source])
    if options.checkpoint.exists():
        complain(f"Resuming from {options.checkpoint}.")


@contextmanager
def _on_text(options: TextOptions) -> Iterator[tuple[LoadedModel, Text, Schedule]]:
    _check(options, options.text)
    documents = opened_prompts(file := options.file(options.text))

    from latentwatch.research.training.loop import Schedule
    from latentwatch.research.training.text import read_text

    model = options.load()
    text = read_text(model, documents, options.context, options.steps * options.batch * options.context)
    tell_reading(file)
    with _reporting("Training", options.steps) as report:
        yield model, text, Schedule(options.steps, options.batch, options.learning_rate, options.checkpoint, report)


@contextmanager
def _reporting(description: str, total: int) -> Iterator[Callable[..., None]]:
    """A bar in a terminal, and everywhere a line for each tenth, since training often runs as a job."""
    shown = 0

    def report(done: int, loss: float | None = None) -> None:
        nonlocal shown
        if done * 10 // total > shown * 10 // total:
            complain(f"{description}: {done} of {total}" + ("." if loss is None else f", loss {loss:.3f}."))
        advance(done - shown)
        shown = done

    with progress(description, total) as advance:
        yield report


def _save(trained: Trained, options: TrainOptions) -> dict[str, float]:
    from latentwatch.research.signals.trained import save_trained

    save_trained(trained, options.out)
    options.checkpoint.unlink(missing_ok=True)
    say(f"Wrote {options.out}.")
    return trained.description.figures
