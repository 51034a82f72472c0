"""Lists what latentwatch offers, one fact to a line. A release pins those that its pages for users show."""

import inspect
import io
import json
import tempfile
from contextlib import redirect_stdout
from functools import cache
from pathlib import Path
from typing import get_args, get_type_hints

import typer.main
import yaml
from google.protobuf import descriptor_pb2
from prometheus_client.parser import text_string_to_metric_families
from pydantic import SecretStr

import latentwatch
from latentwatch.baseline.file import save_baseline
from latentwatch.cli import run
from latentwatch.cli.app import COMMANDS, build_app, load
from latentwatch.cli.options import options_of
from latentwatch.net.web import fetch_answer
from latentwatch.server import availability_metrics
from latentwatch.server.metrics import METRICS
from latentwatch.tap.settings import TapSettings
from latentwatch.v1 import monitor_pb2 as pb
from latentwatch.wire.recording import write_recording
from tests.support.named_apps import baseline_with_apps, platform, with_two_alerts

ROOT = Path(latentwatch.__file__).parents[2]
PINS = Path(__file__).parents[1] / "fixtures/release-2"
ROUTES = ("/", "/incidents/ID", "/runbooks", "/metrics", "/readyz", "/api/v1/incidents?since=T", "/api/v1/incidents/ID")


def commands():
    for name in (*COMMANDS, "supervise"):
        command = typer.main.get_command(build_app(name.split()))
        for word in name.split():
            command = command.commands[word]
        yield name
        for place, argument in enumerate(found for found in command.params if found.param_type_name == "argument"):
            yield f"{name} argument {place} takes {'many' if argument.nargs < 0 else argument.nargs}"
        options = (found for found in command.params if found.param_type_name == "option")
        yield from (f"{name} {flag}" for option in options for flag in (*option.opts, *option.secondary_opts))
        if name in COMMANDS:
            yield from (f"{name} {key} = {value}" for key, value in _defaults(options_of(load(name))))


def tap_variables():
    return (f"LATENTWATCH_{name.upper()} = {default}" for name, default in _defaults(TapSettings))


def metrics():
    for name, found in (METRICS | availability_metrics.METRICS).items():
        yield f"latentwatch_{name} {found.type} {{{','.join(sorted(found.labels))}}}"


def label_values():
    for family in text_string_to_metric_families(_served()[0]["/metrics"].content.decode()):
        if family.name in ("latentwatch_drift_level", "latentwatch_stream_state"):
            for labels in (sample.labels for sample in family.samples):
                yield from (f"{key} {labels[key]}" for key in ("kind", "state") if key in labels)


def rules():
    for group in yaml.safe_load((ROOT / "deploy/alerts.yaml").read_text())["groups"]:
        yield from (f"{kind} {rule[kind]}" for rule in group["rules"] for kind in ("alert", "record") if kind in rule)


def routes():
    for route, answer in _served()[0].items():
        yield f"{route} {answer.status} {answer.content_type.partition(';')[0]}"


def json_fields():
    answers, printed = _served()
    baseline, profile = PINS.parent / "release-1/baseline.safetensors", PINS.parent / "profile-1.json"
    with tempfile.TemporaryDirectory() as folder:
        recording, of_apps = Path(folder, "passing.lwr"), Path(folder, "baseline")
        write_recording(recording, platform(400, seed=1, changed=True) + platform(500, seed=3))
        save_baseline(baseline_with_apps(), of_apps)
        replayed = _printed("replay", recording, "--baseline", of_apps, "--rate", 1, "--alert-after", 0)
    documents = {
        **printed,
        **{route: json.loads(answer.content) for route, answer in answers.items() if route.startswith("/api")},
        "replay": replayed,
        "gate": _printed("gate", baseline, baseline, "--skip", "long_context"),
        "profile": latentwatch.ModelProfile.model_validate_json(profile.read_text()).model_dump(mode="json"),
    }
    return (f"{name} {path}" for name, document in documents.items() for path in _keys(document))


def python_api():
    yield from (name for name in latentwatch.__all__ if hasattr(latentwatch, name))
    yield from _calls(latentwatch.profile_model, "profile_model")
    for name, method in inspect.getmembers(latentwatch.ModelWatcher, inspect.isfunction):
        yield from _calls(method, f"ModelWatcher.{name}".removesuffix(".__init__"))


def helm_values():
    def leaves(value, path):
        if isinstance(value, dict) and value:
            return [leaf for key, inner in value.items() for leaf in leaves(inner, (*path, key))]
        return [f"{'.'.join(path)} = {json.dumps(value)}"]

    return leaves(yaml.safe_load((ROOT / "helm/latentwatch/values.yaml").read_text()), ())


def proto():
    def message_facts(message, name):
        for field in message.field:
            kind = field.type_name or field.Type.Name(field.type)
            yield f"{name}.{field.name} = {field.number} {field.Label.Name(field.label)} {kind}"
        for nested in message.nested_type:
            yield from message_facts(nested, f"{name}.{nested.name}")

    file = descriptor_pb2.FileDescriptorProto.FromString(pb.DESCRIPTOR.serialized_pb)
    for message in file.message_type:
        yield from message_facts(message, message.name)
    yield from (f"{enum.name}.{value.name} = {value.number}" for enum in file.enum_type for value in enum.value)
    for service in file.service:
        for call in service.method:
            yield f"/{file.package}.{service.name}/{call.name} {call.input_type} {call.output_type}"


SURFACES = {
    facts.__name__: facts
    for facts in (
        commands,
        tap_variables,
        metrics,
        label_values,
        rules,
        routes,
        json_fields,
        python_api,
        helm_values,
        proto,
    )
}


def _defaults(model):
    for name, field in model.model_fields.items():
        default = field.default.get_secret_value() if isinstance(field.default, SecretStr) else field.default
        computed = "required" if field.is_required() else "computed" if field.default_factory else None
        yield name, computed or json.dumps(default, default=str)


def _keys(value, path=""):
    if isinstance(value, list):
        yield from (key for item in value for key in _keys(item, f"{path}[]"))
    elif isinstance(value, dict):
        for key, inner in value.items():
            yield f"{path}.{key}"
            yield from _keys(inner, f"{path}.{key}")


def _attributes(kind, path, depth=3):
    """Follows annotations, and takes a list for its items."""
    for record in filter(inspect.isclass, get_args(kind) or [kind]):
        if depth and record.__module__.startswith("latentwatch"):
            for name, inner in get_type_hints(record).items():
                yield f"{path}.{name}"
                yield from _attributes(inner, f"{path}.{name}", depth - 1)


def _calls(function, path):
    """Lists how many arguments it takes by position alone, the names of all, and the attributes of its result."""
    parameters = [found for found in inspect.signature(function).parameters.values() if found.name != "self"]
    required = sum(found.default is found.empty for found in parameters)
    by_position = sum(found.kind == found.POSITIONAL_OR_KEYWORD for found in parameters)
    yield from (f"{path}({', '.join('_' * count)})" for count in range(required, by_position + 1))
    yield from (f"{path}({found.name}=)" for found in parameters)
    if result := get_type_hints(function).get("return"):
        yield from _attributes(result, f"{path}()")


def _printed(*arguments):
    with redirect_stdout(io.StringIO()) as printed:
        assert run([*map(str, arguments), "--json"]) == 0
    return json.loads(printed.getvalue())


@cache
def _served():
    """Gives each route's answer and each command's JSON, from a monitor with open alerts."""
    with tempfile.TemporaryDirectory(prefix="lw") as folder, with_two_alerts(Path(folder)) as (sidecar, alerts):
        paths = {route: route.replace("ID", alerts["shop"]["id"]).replace("=T", "=1h") for route in ROUTES}
        answers = {route: fetch_answer(f"http://{sidecar.http}{path}", 30) for route, path in paths.items()}
        printed = {name: _printed(name, "--http", sidecar.http) for name in ("status", "incidents")}
        return answers, printed
