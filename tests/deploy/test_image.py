"""The Dockerfile's steps, in empty folders that stand for its stages. `make test-cluster` builds the real image."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

from latentwatch.engines.vllm_server import free_port
from latentwatch.net.web import fetch
from scripts.generate import ROOT
from tests.support.programs import wait_for

IMAGE_PATHS = r"(?<![\w/.])(/build|/opt/latentwatch|/var/lib/latentwatch|/run/latentwatch|/etc/latentwatch-access)"


def build(root, environment):
    """Gives the last stage's variables. Each stage starts with nothing at the paths that the Dockerfile uses."""
    variables = {}
    for line in (ROOT / "Dockerfile").read_text().replace("\\\n", " ").splitlines():
        instruction, _, text = line.partition(" ")
        text = re.sub(IMAGE_PATHS, rf"{root}\1", text)
        if instruction == "FROM":
            if root.exists():
                root.rename(root.with_name("earlier"))
            root.mkdir()
            variables = dict(environment)
        elif instruction in ("ARG", "ENV"):
            variables |= dict(pair.replace("$PATH", variables["PATH"]).split("=", 1) for pair in shlex.split(text))
        elif instruction == "RUN":
            subprocess.run(text, shell=True, env=variables, cwd=root, check=True)
        elif instruction == "COPY":
            *sources, target = (word for word in text.split() if not word.startswith("--"))
            for source in sources:
                earlier = "--from" in text
                assert earlier or f"!{source}" in (ROOT / ".dockerignore").read_text().split()
                path = Path(source.replace(str(root), str(root.with_name("earlier")))) if earlier else ROOT / source
                if path.is_dir():
                    shutil.copytree(path, target, symlinks=True)
                else:
                    Path(target).mkdir(exist_ok=True)
                    shutil.copy(path, target)
    return variables


def test_the_dockerfiles_steps_give_a_monitor_without_torch_that_writes_only_its_state(tmp_path):
    base_python = tmp_path / "python"
    subprocess.run([sys.executable, "-m", "venv", base_python], check=True)
    environment = {name: value for name, value in os.environ.items() if not name.startswith("PYTHON")}
    root = tmp_path / "root"
    variables = build(root, environment | {"PATH": f"{base_python}/bin:{os.defpath}"})
    variables["HOME"] = str(root / "nonexistent")

    installed = {path.name.partition("-")[0] for path in root.glob("opt/latentwatch/lib/*/site-packages/*.dist-info")}
    pinned = {
        line.partition("==")[0].replace("-", "_") for line in (ROOT / "requirements.lock").read_text().lower().split()
    }
    assert {name.lower() for name in installed} - pinned == {"latentwatch"} and "torch" not in installed

    secrets = [root / "etc/latentwatch-access" / name for name in ("read-token", "operator-token", "state-key")]
    before = set(root.rglob("*"))
    http = f"127.0.0.1:{free_port()}"  # not before the build, which is long enough for another test to take it
    command = ["latentwatch", "serve", "--listen", "127.0.0.1:0", "--http", http]
    with subprocess.Popen(command, env=variables, cwd=root) as monitor:
        try:
            wait_for(lambda: fetch(f"http://{http}/readyz"))
        finally:
            monitor.terminate()
    assert monitor.returncode == 0
    assert set(root.rglob("*")) - before == {root / "var/lib/latentwatch/lock", *secrets}
    demo = subprocess.run(["latentwatch", "demo"], env=variables, capture_output=True, text=True)
    assert demo.returncode == 2 and f"pip install 'latentwatch[torch] @ file://{root}/build'" in demo.stderr
    subprocess.run(["latentwatch", "install-tap", root / "opt/latentwatch-tap"], env=variables, check=True)
    assert (root / "opt/latentwatch-tap/latentwatch/tap/tap.py").is_file()
