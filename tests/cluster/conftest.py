"""Each module gets a new cluster, and its tests are the steps of one story: they run in order, until one fails."""

import os
import signal
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

from latentwatch import __version__
from tests.cluster import observers
from tests.cluster.builders import buildah, docker
from tests.cluster.images import REPOSITORY, Images
from tests.cluster.kind import kind
from tests.cluster.release import NAMESPACE, Release
from tests.cluster.rootless import rootless
from tests.cluster.tools import ROOT, docker_runs_here, eventually, run
from tests.release.source import unpack_release
from tests.support.cluster import manifest

pytest.register_assert_rewrite("tests.cluster.steps")
GPUS = 2


def pytest_ignore_collect(collection_path, config):
    """Leaves these out unless they are asked for by their path."""
    return None if any("tests/cluster" in argument for argument in config.args) else True


@pytest.fixture(scope="session")
def scratch():
    """pytest keeps its own folders, and these are gigabytes."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # which cleans up, as Ctrl-C does
    with tempfile.TemporaryDirectory(prefix="lw-cluster-") as folder:
        yield Path(folder)


@pytest.fixture(scope="session")
def backend():
    """Gives the ways to build an image and to start a node."""
    with_docker = docker_runs_here()
    if not with_docker and os.geteuid():
        pytest.exit("The test cluster needs Docker, or else root on Debian to map its user ids.", 2)
    run(ROOT / "scripts/setup_cluster.sh", "kind" if with_docker else "rootless")
    return (docker, kind) if with_docker else (buildah, rootless)


@pytest.fixture(scope="session")
def old_source(scratch):
    return unpack_release(scratch / "0.1.0")


@pytest.fixture(scope="session")
def images(backend, scratch):
    archives = Path(os.environ.get("CLUSTER_IMAGES") or scratch / "images").resolve()
    archives.mkdir(parents=True, exist_ok=True)
    with backend[0](scratch) as build:
        yield Images(build, archives)


@pytest.fixture(scope="session")
def archives(images, old_source, tiny_model):
    return [
        images.latentwatch(ROOT, __version__),
        images.latentwatch(old_source, "0.1.0"),
        images.prometheus(),
        images.vllm(Path(tiny_model())),
    ]


@pytest.fixture(scope="session")
def new_release(backend, images, archives, scratch, request):
    """Gives a context with a new cluster, and in it a release that is not yet installed."""

    @contextmanager
    def start(settings, family="ipv4"):
        with backend[1](family, images) as node:
            for archive in archives:
                node.load(archive)
            _equip(node)
            failures = request.session.testsfailed
            try:
                yield Release(node, scratch, settings, f"{REPOSITORY}:{__version__}")
            except Exception:
                failures = None
                raise
            finally:
                if request.session.testsfailed != failures:
                    _describe(node.cluster)

    return start


def _equip(node):
    """Gives the node a volume, and GPUs that only the scheduler believes in."""
    cluster = node.cluster
    (name,) = (found["metadata"]["name"] for found in eventually(lambda: cluster.get("default", "nodes")))
    gpus = {"status": {"capacity": {"nvidia.com/gpu": str(GPUS)}}}
    cluster.run("kubectl", "patch", "node", name, "--subresource=status", "--patch-file=/dev/stdin", document=gpus)
    node.run("mkdir", "/var/lib/volume")
    here = {"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": [name]}]}
    volume = {
        "storageClassName": "local",
        "capacity": {"storage": "5Gi"},
        "accessModes": ["ReadWriteOnce", "ReadWriteMany"],
        "local": {"path": "/var/lib/volume"},
        "nodeAffinity": {"required": {"nodeSelectorTerms": [here]}},
    }
    cluster.apply("default", manifest("v1", "PersistentVolume", "volume", spec=volume))


def _describe(cluster):
    """Prints what would otherwise be lost with the cluster."""
    logs = ("logs", "--selector=pod-template-hash", "--all-containers", "--prefix", "--tail=40", "--ignore-errors")
    for arguments in (("get", "pods", "--all-namespaces", "--output=wide"), ("events", "--types=Warning"), logs):
        print(cluster.run("kubectl", "-n", NAMESPACE, *arguments, check=False).stdout)
    print(cluster.run("kubectl", "-n", observers.NAMESPACE, *logs, "--tail=5", check=False).stdout)
