import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from latentwatch.settings import ServerSettings
from latentwatch.tap.settings import read_settings
from scripts.generate import ROOT
from tests.support.programs import RULES

COMPOSE = ROOT / "deploy/compose"


@pytest.mark.kubernetes
def test_compose_accepts_the_file_and_what_it_names_exists():
    command = ["docker-compose", "--file", COMPOSE / "compose.yaml", "config", "--format", "json"]
    clean = {"PATH": os.environ["PATH"]}
    services = json.loads(subprocess.run(command, env=clean, capture_output=True, check=True).stdout)["services"]
    files = [volume["source"] for found in services.values() for volume in found["volumes"] if volume["type"] == "bind"]
    assert len(files) == 6 and all(Path(file).is_file() for file in files)
    settings = {name.removeprefix("LATENTWATCH_").lower() for name in services["monitor"]["environment"]}
    assert settings <= ServerSettings.model_fields.keys()
    tap, mistakes = read_settings(services["vllm"]["environment"])
    assert (tap.target, mistakes) == (services["monitor"]["environment"]["LATENTWATCH_LISTEN"], [])


@pytest.mark.prometheus
def test_prometheus_and_alertmanager_accept_their_files(tmp_path):
    for file in (COMPOSE / "prometheus.yaml", RULES):
        shutil.copy(file, tmp_path)
    subprocess.run(["promtool", "check", "config", tmp_path / "prometheus.yaml"], check=True)
    subprocess.run(["amtool", "check-config", COMPOSE / "alertmanager.yaml"], check=True)
