"""Lists what users can rely on, one fact to a line, for whichever latentwatch is imported."""

import io
import json
import subprocess
import sys
import tempfile
from contextlib import redirect_stdout
from functools import cache
from pathlib import Path

import typer.main
import yaml
from google.protobuf import descriptor_pb2
from prometheus_client.parser import text_string_to_metric_families
from pydantic import SecretStr

import latentwatch
from latentwatch.cli import run
from latentwatch.cli.app import COMMANDS, build_app, load
from latentwatch.cli.options import options_of
from latentwatch.engines.vllm_server import free_port
from latentwatch.net.web import fetch
from latentwatch.observation import Stream
from latentwatch.tap.settings import TapSettings
from latentwatch.v1 import monitor_pb2 as pb
from latentwatch.wire.recording import write_recording
from tests.release import scenarios
from tests.support.programs import wait_for
from tests.support.sidecar import serving
from tests.support.synthetic import fleet, scored, traffic

ROOT = Path(latentwatch.__file__).parents[2]
ROUTES = ("/metrics", "/healthz", "/readyz", "/api/v1/status")
KEYED_BY_DATA = {"pod_scores", "pods", "dropped", "traces", "states", "rejected"}


def commands():
    for name in (*COMMANDS, "supervise"):
        command = typer.main.get_command(build_app(name.split()))
        yield from (f"latentwatch {flag}" for parameter in command.params for flag in parameter.opts)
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
    families = text_string_to_metric_families(_pages()["/metrics"] + _metrics_while_down())
    for kind, sample in ((family.type, found) for family in families for found in family.samples):
        if sample.name.startswith("latentwatch_"):
            yield f"{sample.name} {kind} {{{','.join(sorted(sample.labels))}}}"
        if sample.name in ("latentwatch_drift_level", "latentwatch_stream_state", "latentwatch_drift_score"):
            yield from (f"{key}={sample.labels[key]}" for key in ("kind", "state", "signal") if key in sample.labels)


def rules():
    for group in yaml.safe_load((ROOT / "deploy/alerts.yaml").read_text())["groups"]:
        yield from (f"{kind} {rule[kind]}" for rule in group["rules"] for kind in ("alert", "record") if kind in rule)


def routes():
    yield from _pages()
    yield from (f"/api/v1/status {path}" for path in _keys(json.loads(_pages()["/api/v1/status"])))


def replay_json():
    canaries = scenarios.recorded("canaries")
    with tempfile.TemporaryDirectory() as folder, redirect_stdout(io.StringIO()) as printed:
        recording, baseline = Path(folder, "shift.lwr"), scenarios.PINS / "baseline.safetensors"
        write_recording(recording, scenarios.topic_shift() + scenarios.recorded("canaries-changed") + canaries * 3)
        assert run(["replay", str(recording), "--baseline", str(baseline), "--rate", "1", "--json"]) == 0
    return _keys(json.loads(printed.getvalue()))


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
    for facts in (commands, tap_variables, metrics, rules, routes, replay_json, helm_values, proto)
}


def _defaults(model):
    for name, field in model.model_fields.items():
        default = field.default.get_secret_value() if isinstance(field.default, SecretStr) else field.default
        computed = "required" if field.is_required() else "computed" if field.default_factory else None
        yield name, computed or json.dumps(default, default=str)


def _keys(value, path=""):
    if isinstance(value, list):
        yield from (key for item in value for key in _keys(item, f"{path}[]"))
    elif isinstance(value, dict) and path.rpartition(".")[2] not in KEYED_BY_DATA:
        for key, inner in value.items():
            yield f"{path}.{key}"
            yield from _keys(inner, f"{path}.{key}")


@cache
def _pages():
    """Each route's answer, from a monitor that has something to say in every metric."""
    with tempfile.TemporaryDirectory(prefix="lw") as folder, serving(Path(folder), learn_requests=500) as sidecar:
        report = pb.TapReport(model="model", mode="full", dropped={"timeout": 1})
        sidecar.send(scored(traffic(500)) + traffic(1, stream=Stream("learning")), report)
        wait_for(lambda: sidecar.total("baseline_info"))
        sidecar.send(fleet(700, ["a", "b"], seed=2, new_share=0.5) + traffic(1, request_id="x" * 300))
        return {route: fetch(f"http://{sidecar.http}{route}").decode() for route in ROUTES}


@cache
def _metrics_while_down():
    http = f"127.0.0.1:{free_port()}"
    command = [sys.executable, "-m", "latentwatch", "supervise", "--http", http, "--no-such-flag"]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as supervisor:
        try:
            return wait_for(lambda: fetch(f"http://{http}/metrics")).decode()
        finally:
            supervisor.terminate()
