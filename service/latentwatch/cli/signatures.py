"""The commands that build a file of signatures, and show one."""

from __future__ import annotations

import tempfile
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from pydantic import Field, SecretStr

from latentwatch.cli.connection import ConnectionOptions, connect
from latentwatch.cli.model_options import EngineOptions, ModelOptions, ServedModelOptions
from latentwatch.cli.options import JsonOptions
from latentwatch.cli.prompt_files import FieldOptions, tell_reading
from latentwatch.cli.terminal import complain, moment, print_json, progress, say, table
from latentwatch.errors import InputError
from latentwatch.observation import MAX_TEXT
from latentwatch.util.extras import need_extra
from latentwatch.util.files import check_writable
from latentwatch.views.reports.console import console

if TYPE_CHECKING:
    from latentwatch.signatures.examples import Example
    from latentwatch.signatures.gathering import Gathering


class BuildOptions(ConnectionOptions, EngineOptions, ModelOptions, FieldOptions):
    model: str | None = Field(None, description="A causal language model to run here, from the hub or a folder.")
    url: str | None = Field(None, description="Or the address of a vLLM whose tap sends to a running monitor.")
    out: Path = Field(description="The file to write.")
    examples: Path | None = Field(None, description="Your own examples: a prompt file with the field `label`.")
    size: int | None = Field(None, description="How many of the built-in examples to use; by default all.")
    served_model_name: str | None = Field(None, max_length=MAX_TEXT, description="The name that vLLM serves it under.")
    api_key: SecretStr = Field(SecretStr(""), description="With `--url`: vLLM's API key.")
    rate: float = Field(8.0, ge=0.01, description="With `--url`: requests a second, at most, and one at a time.")


def build(options: BuildOptions) -> None:
    from latentwatch.signatures.file import save_signatures

    if bool(options.model) == bool(options.url):
        raise InputError("Give either --model, to run the model here, or --url, to ask a running vLLM.")
    _check_out(options)
    examples = _examples(options)
    gathering = _from_vllm(options.url, options, examples) if options.url else _from_model(options, examples)
    if gathering.skipped:
        complain(f"{gathering.skipped} examples were left out: they are too long for the model, or it refuses them.")
    if lost := gathering.lost_labels:
        complain(f"Too few examples remain of these labels, which get no signature: {', '.join(lost)}.")
    signatures = gathering.fit()
    save_signatures(signatures, options.out)
    made = f"{len(signatures.labels)} signatures from {signatures.examples} examples"
    say(f"Wrote {made} for {gathering.stream} to {options.out}.")


def show(options: JsonOptions, file: Annotated[Path, typer.Argument(metavar="FILE", show_default=False)]) -> None:
    from latentwatch.signatures.file import load_signatures

    found = load_signatures(file)
    if options.json:
        names = ("id", "model", "revision", "layers", "hidden_size", "created", "examples")
        print_json({name: getattr(found, name) for name in names} | {"labels": list(map(asdict, found.labels))})
        return
    say(f"Signatures {found.id} for {found.model} ({found.revision})")
    say(f"  layers {', '.join(map(str, found.layers))} of size {found.hidden_size}")
    say(f"  {found.examples} examples, made {moment(found.created)}")
    say(
        f"  every token is scored for: {', '.join(found.tokens.shapes)}"
        if found.tokens
        else "  only the last token is scored"
    )
    labels = sorted(found.labels, key=lambda label: (not label.attack, label.name))
    rows = ((label.name, "attack" if label.attack else "topic", label.examples) for label in labels)
    console().print(table(("label", "kind", "examples"), rows))


def _check_out(options: BuildOptions) -> None:
    check_writable(options.out, inputs=filter(None, (options.examples, options.chat_template)))
    try:
        tempfile.TemporaryFile(dir=options.out.parent).close()
    except OSError as error:
        raise InputError(f"Cannot write {options.out}: {error.strerror}.") from error


def _examples(options: BuildOptions) -> list[Example]:
    from latentwatch.signatures.examples import built_in_examples
    from latentwatch.signatures.fitting import check_examples
    from latentwatch.signatures.gathering import built_in_size
    from latentwatch.signatures.labelled import read_examples
    from latentwatch.signatures.passages import PASSAGES, with_passages

    examples = built_in_examples(built_in := built_in_size(options.size, "--size"))
    if options.examples:
        examples += read_examples(file := options.file(options.examples), examples)
        tell_reading(file)
    try:
        check_examples(examples)
    except InputError as error:
        raise InputError(f"{options.examples or '--size'}: {error}") from error
    return with_passages(examples, min(built_in, PASSAGES))


def _from_model(options: BuildOptions, examples: Sequence[Example]) -> Gathering:
    need_extra("torch", "`signatures build --model`")
    template = options.read_template()

    from latentwatch.engines.embedded import EmbeddedEngine
    from latentwatch.engines.examples import gather_states

    model = ServedModelOptions(**options.model_dump(include=set(ServedModelOptions.model_fields))).load()
    model = model.with_template(template, options.template_arguments)
    with progress("Running the examples", len(examples)) as advance:
        return gather_states(EmbeddedEngine(model, options.layers, chat=options.chat), examples, advance)


def _from_vllm(url: str, options: BuildOptions, examples: Sequence[Example]) -> Gathering:
    from latentwatch.net.vllm_api import authorisation, base_url, served_model
    from latentwatch.signatures.asking import Asker, Pace
    from latentwatch.signatures.remote import RemoteInbox, gather_states

    if options.layers or options.chat_template or options.template_arguments or not options.chat:
        raise InputError("With --url, the layers are the tap's and the chat template is vLLM's.")
    server, headers = base_url(url, "--url"), authorisation(options.api_key.get_secret_value().strip())
    with connect(options) as client, progress("Sending the examples", len(examples)) as advance:
        inbox, model = RemoteInbox(client), options.served_model_name or served_model(server, headers)
        return gather_states(Asker(server, headers, model, inbox, Pace(options.rate)), examples, advance)
