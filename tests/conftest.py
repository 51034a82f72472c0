import os
import shutil
import tempfile
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import pytest
import structlog
from hypothesis import HealthCheck, settings

pytest.register_assert_rewrite("tests.support")
pytest_plugins = ["tests.support.monitor_faults"]

ROOT = Path(__file__).parent.parent
os.environ["PATH"] = f"{ROOT}/.tools/usr/bin:{ROOT}/.tools/conda/bin:{os.environ['PATH']}"
os.environ.setdefault("GRPC_VERBOSITY", "NONE")
for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"):  # threads that wait for a busy core spin
    os.environ.setdefault(variable, "1")
for variable in [name for name in os.environ if name.startswith("LATENTWATCH_")]:
    del os.environ[variable]

_CONFIG = tempfile.TemporaryDirectory(prefix="lw-config")  # where monitors make their secrets
os.environ["XDG_CONFIG_HOME"] = _CONFIG.name

_common = {"deadline": None, "database": None, "suppress_health_check": list(HealthCheck)}
settings.register_profile("quick", max_examples=100, derandomize=True, **_common)
settings.register_profile("long", max_examples=5000, **_common)
settings.load_profile("quick")

TOOLS = {
    "vllm": find_spec("vllm"),
    "vllm_extended": find_spec("vllm"),
    "triton": find_spec("triton"),
    "prometheus": all(map(shutil.which, ("prometheus", "promtool", "amtool"))),
    "prometheus3": (ROOT / ".tools/prometheus3/bin/promtool").exists(),
    "grafana": shutil.which("node") and (ROOT / "tests/grafana/node_modules/.installed").exists(),
    "browser": find_spec("selenium") and all(map(shutil.which, ("firefox", "geckodriver"))),
    "kubernetes": all(map(shutil.which, ("helm", "kubectl", "kube-apiserver", "etcd", "docker-compose", "actionlint"))),
}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """One worker begins with all of e2e/, so that one vLLM runs at a time. The rest go to either, file by file."""
    items.sort(key=lambda item: item.path.parent.name != "e2e")
    for item in items:
        group = "vllm" if item.path.parent.name == "e2e" else f"{item.path.parent.name}.{item.path.stem}"
        item.add_marker(pytest.mark.xdist_group(group))


def pytest_runtest_setup(item):
    for tool, found in TOOLS.items():
        if item.get_closest_marker(tool) and not found:
            (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{tool} is not installed")


@pytest.fixture(autouse=True)
def default_logging():
    yield
    structlog.reset_defaults()


@pytest.fixture(scope="session", autouse=True)
def vllm_cache(tmp_path_factory):
    """Empty at first, and then shared, since it saves each start from inspecting the model's class anew."""
    os.environ["VLLM_CACHE_ROOT"] = str(tmp_path_factory.mktemp("vllm-cache"))


@pytest.fixture
def short_dir():
    """pytest's own folders are too long for a Unix socket's path."""
    with tempfile.TemporaryDirectory(prefix="lw") as folder:
        yield Path(folder)


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    """Gives the folder of a tiny random-weight model of a family."""
    from tests.support.models import save_tiny_model

    return cache(
        lambda family="llama", vocabulary=49_152: save_tiny_model(family, tmp_path_factory.mktemp(family), vocabulary)
    )


@pytest.fixture(scope="session")
def tiny_chat_model(tmp_path_factory):
    """Gives the folder of a tiny random-weight model with a vocabulary of 512 and a tokenizer to match."""
    from tests.support.models import save_tiny_chat_model

    return cache(lambda family="llama": save_tiny_chat_model(family, tmp_path_factory.mktemp(family)))
