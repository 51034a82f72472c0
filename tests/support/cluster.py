"""A real Kubernetes API server on loopback. It validates and admits objects, but runs no pod."""

import json
import os
import secrets
import subprocess
from contextlib import contextmanager

import trustme

from latentwatch.engines.vllm_server import free_port
from tests.support.programs import running, wait_for


class Cluster:
    """Runs kubectl and Helm against one kubeconfig, behind `prefix`. No variable can point them elsewhere."""

    def __init__(self, config, prefix=()):
        self.config, self.prefix = config, prefix

    def run(self, tool, *arguments, document=None, check=True, variables=()):
        command = [*self.prefix, tool, f"--kubeconfig={self.config}", *map(str, arguments)]
        text = document if isinstance(document, str) else json.dumps(document)
        environment = {"PATH": os.environ["PATH"], "HOME": str(self.config.parent), **dict(variables)}
        done = subprocess.run(command, input=text, env=environment, capture_output=True, text=True)
        assert not (check and done.returncode), done.stderr
        return done

    def get(self, namespace, kinds, *arguments):
        found = json.loads(self.run("kubectl", "-n", namespace, "get", kinds, *arguments, "-o", "json").stdout)
        return found.get("items", found)

    def apply(self, namespace, *documents):
        self.run("kubectl", "-n", namespace, "apply", "-f", "-", document="\n".join(map(json.dumps, documents)))

    def ready(self):
        return self.run("kubectl", "get", "--raw", "/readyz", check=False).returncode == 0

    def restricted_namespace(self, name):
        labels = {"pod-security.kubernetes.io/enforce": "restricted"}
        self.apply(name, manifest("v1", "Namespace", name, labels))
        # Where a controller runs, it may have made this already.
        self.run("kubectl", "-n", name, "create", "serviceaccount", "default", check=False)
        return name

    def create_pod(self, namespace, name, template, check=True):
        """Pod Security judges pods, not the Deployments that would make them."""
        pod = manifest("v1", "Pod", name, spec=template["spec"])
        return self.run("kubectl", "-n", namespace, "create", "-f", "-", document=pod, check=check)


def manifest(version, kind, name, labels=None, **content):
    return {"apiVersion": version, "kind": kind, "metadata": {"name": name, "labels": labels or {}}, **content}


def control_plane(folder, host, port, *other_addresses):
    """Writes the keys and `kubeconfig` for an API server. Gives etcd's flags and its own."""
    token, authority = secrets.token_hex(), trustme.CA()
    authority.issue_cert(host, *other_addresses).private_key_and_cert_chain_pem.write_to_path(folder / "server.pem")
    authority.cert_pem.write_to_path(folder / "ca.pem")
    authority.private_key_pem.write_to_path(folder / "accounts.pem")
    (folder / "tokens.csv").write_text(f"{token},admin,1,system:masters\n")
    store, peer = f"http://127.0.0.1:{free_port()}", f"http://127.0.0.1:{free_port()}"
    url = f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}"
    config = {
        "clusters": [{"name": "test", "cluster": {"server": url, "certificate-authority": "ca.pem"}}],
        "users": [{"name": "test", "user": {"token": token}}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        "current-context": "test",
    }
    (folder / "kubeconfig").write_text(json.dumps({"apiVersion": "v1", "kind": "Config"} | config))
    etcd = {"data-dir": folder / "etcd", "listen-client-urls": store, "advertise-client-urls": store}
    etcd |= {"listen-peer-urls": peer, "initial-advertise-peer-urls": peer, "initial-cluster": f"default={peer}"}
    server = {
        "etcd-servers": store,
        "bind-address": host,
        "advertise-address": host,
        "secure-port": port,
        "tls-cert-file": folder / "server.pem",
        "tls-private-key-file": folder / "server.pem",
        "token-auth-file": folder / "tokens.csv",
        "service-account-key-file": folder / "accounts.pem",
        "service-account-signing-key-file": folder / "accounts.pem",
        "service-account-issuer": "https://kubernetes.default.svc",
    }
    return etcd | {"unsafe-no-fsync": "true"}, server


@contextmanager
def api_server(folder):
    etcd, server = control_plane(folder, "127.0.0.1", free_port())
    server |= {"service-cluster-ip-range": "10.0.0.0/24", "endpoint-reconciler-type": "none"}
    with running("etcd", etcd, folder), running("kube-apiserver", server, folder):
        cluster = Cluster(folder / "kubeconfig")
        wait_for(cluster.ready, 120)
        yield cluster
