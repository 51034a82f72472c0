"""One Kubernetes node in a Docker container, under a new name and with a kubeconfig of its own."""

import json
import os
import secrets
import tempfile
from contextlib import contextmanager
from pathlib import Path

from tests.cluster.tools import environment, run
from tests.support.cluster import Cluster


class KindNode:
    def __init__(self, folder):
        self.name = f"latentwatch-test-{secrets.token_hex(4)}"
        self.cluster = Cluster(folder / "kubeconfig")

    def run(self, *command):
        return run("docker", "exec", f"{self.name}-control-plane", *command)

    def load(self, archive):
        self.kind("load", "image-archive", archive)

    def kind(self, *arguments):
        variables = {"PATH": environment()["PATH"], "KUBECONFIG": str(self.cluster.config)}
        run("kind", *arguments, "--name", self.name, env=os.environ | variables)


@contextmanager
def kind(family, images):
    config = {"apiVersion": "kind.x-k8s.io/v1alpha4", "kind": "Cluster", "networking": {"ipFamily": family}}
    with tempfile.TemporaryDirectory(prefix="lw-node-") as folder:
        node = KindNode(Path(folder))
        Path(folder, "kind.json").write_text(json.dumps(config))
        try:
            node.kind("create", "cluster", "--config", Path(folder, "kind.json"))
            yield node
        finally:
            node.kind("delete", "cluster")
