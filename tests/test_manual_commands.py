"""Runs the manual's commands as they stand there, on a tiny model and a made-up monitor.

Those that need vLLM or a cluster are parsed, or rendered by Helm.
"""

import json
import re
import subprocess
import tomllib
from functools import partial, wraps
from importlib.util import find_spec
from itertools import islice
from pathlib import Path

import pytest
import yaml

import latentwatch
from latentwatch.baseline.file import save_baseline
from latentwatch.cli import app, run
from latentwatch.demo.prompts import everyday_prompts
from latentwatch.engines.vllm_server import free_port
from latentwatch.tap.settings import TapSettings
from latentwatch.v1 import monitor_pb2 as pb
from tests.support.manual import PAGES, ROOT, blocks, commands
from tests.support.monitors import baseline_path
from tests.support.named_apps import baseline_with_apps, platform
from tests.support.programs import Sidecar
from tests.support.sidecar import serving
from tests.support.tapped import tapped

OFFLINE = ROOT / "docs/offline-tools.md"
LIVE = [ROOT / "README.md", *(ROOT / f"docs/{name}.md" for name in ("getting-started", "operating", "deploying"))]
VLLM = "http://127.0.0.1:8000"
SMALL = {"max_new_tokens": 1, "steps": 2, "size": 400, "samples": 4, "context": 40, "task_items": 2, "rate": 1000}
EVERY = {" ".join(command.words): command for page in PAGES for command in commands(page)}


def ours(page):
    """Gives the arguments and the output file of each `latentwatch` command."""
    return [(words[1:], output) for _, words, output in commands(page) if words[0] == "latentwatch"]


def filled(words, values):
    return [str(values.get(word, word)) for word in words]


def write_prompts(name, prompts):
    Path(name).write_text("".join(json.dumps({"prompt": prompt}) + "\n" for prompt in prompts))


def start_monitor(arguments, folder):
    """Runs `serve` until it is ready, on addresses of the test's own."""
    sidecar = Sidecar(folder)
    with tapped(folder) as vllm:
        values = {"unix:///tmp/latentwatch/socket": sidecar.target, ":9470": f"127.0.0.1:{free_port()}"}
        values |= {":9471": sidecar.http, "THIS-HOST": "127.0.0.1", "/shared/state": folder / "shared", VLLM: vllm.url}
        try:
            sidecar.start(*filled(arguments[1:], values))
        finally:
            sidecar.kill()


@pytest.fixture
def workplace(tmp_path, monkeypatch):
    """Gives commands an empty folder, and variables that make them quick."""
    monkeypatch.chdir(tmp_path)
    for name, value in SMALL.items():
        monkeypatch.setenv(f"LATENTWATCH_{name.upper()}", str(value))


@pytest.mark.parametrize("line", [line for line in EVERY if not line.startswith("helm ")])
def test_a_command_parses_and_what_it_names_exists(line, monkeypatch):
    variables, (program, *arguments), _ = EVERY[line]
    if program == "kubectl" and "--" in arguments:
        program, *arguments = arguments[arguments.index("--") + 1 :]
    for path in re.findall(r"(?<= )(?:deploy|scripts|tests)/[\w/-]+\.\w+", line):
        assert (ROOT / path).exists()
    if program == "latentwatch":
        monkeypatch.setattr(app, "load", lambda name, load=app.load: wraps(load(name))(lambda *_: 0))
        assert run(arguments) == 0
    elif program == "vllm":
        settings = {name.removeprefix("LATENTWATCH_").lower(): value for name, value in variables.items()}
        assert settings.keys() <= TapSettings.model_fields.keys() and TapSettings(**settings).target
    elif program == "make":
        subprocess.run(["make", "--dry-run", *arguments], cwd=ROOT, check=True, capture_output=True)
    elif program == "python":
        assert arguments[0] == "-m" and find_spec(arguments[1])
    elif program == "pip":
        extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
        assert set(re.findall(r"\[(\w+)]", line)) <= extras.keys()
    else:
        assert program in ("docker", "kubectl", "sed", ".venv/bin/python") or (ROOT / program).is_file()


@pytest.mark.kubernetes
@pytest.mark.parametrize("line", [line for line in EVERY if line.startswith("helm ")])
def test_a_helm_command_renders(line):
    _, _, *arguments = EVERY[line].words
    values = dict.fromkeys(("VALUES", "YOUR-VALUES.yaml"), "deploy/stacks/monitor.yaml") | {"NAMESPACE": "models"}
    done = subprocess.run(["helm", "template", *filled(arguments, values)], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert any(yaml.safe_load_all(done.stdout))


@pytest.mark.parametrize("page", LIVE, ids=lambda page: page.name)
def test_the_commands_for_a_monitor_run(page, workplace, short_dir, monkeypatch):
    baseline = baseline_with_apps()
    (path := baseline_path(short_dir / "state", baseline.info.stream)).parent.mkdir(parents=True)
    save_baseline(baseline, path)
    for name in ("prompts.jsonl", "suspect.jsonl"):
        write_prompts(name, islice(everyday_prompts(), 5))
    Path("token").write_text("a token")
    (other := short_dir / "other").mkdir()
    with serving(short_dir, alert_after=0) as sidecar, tapped(short_dir) as vllm:
        report = pb.TapReport(source=pb.Source(pod="pod-a"), model="model", mode="full")
        sidecar.send(platform(500, seed=1, changed=True), report)
        incident = next(one["id"] for one in sidecar.status()["incidents"] if one["app"] == "shop")
        monkeypatch.setenv("LATENTWATCH_HTTP", sidecar.http)
        values = {"ID": incident, "1752f621": incident, "app-f21f58": "shop", VLLM: vllm.url}
        for arguments, _ in ours(page):
            if arguments[0] == "serve":
                start_monitor(arguments, other)
            else:
                assert run(filled(arguments, values)) == 0, arguments


def test_the_offline_tools_run(workplace, tiny_chat_model, tiny_model, short_dir, capsys, monkeypatch):
    model, prompts = tiny_chat_model(), list(islice(everyday_prompts(), 260))
    write_prompts("prompts.jsonl", prompts[:240])
    write_prompts("suspect.jsonl", prompts[240:])
    Path("documents.txt").write_text("\n".join(prompts))
    answers = ({"prompt": text, "response": text[::-1], "correct": bool(n % 2)} for n, text in enumerate(prompts[:60]))
    Path("labelled.jsonl").write_text("\n".join(map(json.dumps, answers)))
    header, *rows = blocks(OFFLINE, "csv")[0].splitlines()
    Path("ours.csv").write_text("\n".join([header, *(f'"{n}. {row[1:]}' for n in range(5) for row in rows)]))
    Path("new.jinja").write_text("<s>" + (Path(model) / "chat_template.jinja").read_text())
    for arguments, output in ours(OFFLINE):
        if arguments[0] == "serve":
            start_monitor(arguments, short_dir)
            continue
        chosen = tiny_model() if "--tasks" in arguments else model  # with a token for each byte, the tasks are too long
        values = dict.fromkeys(("MODEL", "OTHER-MODEL", "OLD", "NEW"), chosen)
        status, (out, err) = run(filled(arguments, values)), capsys.readouterr()
        assert status == ("--new-chat-template" in arguments or "was not judged" in err), (arguments, err)
        if output:
            Path(output).write_text(out)

    monkeypatch.setattr(latentwatch, "ModelWatcher", partial(latentwatch.ModelWatcher, max_new_tokens=1))
    monkeypatch.setattr(latentwatch, "profile_model", partial(latentwatch.profile_model, samples=4, context=40))
    exec(blocks(OFFLINE, "python")[0].replace("MODEL", model), {})
