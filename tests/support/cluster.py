"""A real Kubernetes API server on loopback. It validates and admits objects, but runs no pod."""

import json
import secrets
import subprocess
from contextlib import contextmanager

import trustme

from latentwatch.engines.vllm_server import free_port
from tests.support.programs import running, wait_for


class Cluster:
    def __init__(self, config):
        self.config = config

    def run(self, tool, *arguments, document=None, check=True):
        command = [tool, f"--kubeconfig={self.config}", *map(str, arguments)]
        done = subprocess.run(command, input=document and json.dumps(document), capture_output=True, text=True)
        assert not (check and done.returncode), done.stderr
        return done

    def get(self, namespace, kinds):
        return json.loads(self.run("kubectl", "-n", namespace, "get", kinds, "-o", "json").stdout)["items"]

    def restricted_namespace(self, name):
        self.run("kubectl", "create", "namespace", name)
        self.run("kubectl", "label", "namespace", name, "pod-security.kubernetes.io/enforce=restricted")
        self.run("kubectl", "-n", name, "create", "serviceaccount", "default")  # no controller runs to make it
        return name

    def create_pod(self, namespace, name, template, check=True):
        """Pod Security judges pods, not the Deployments that would make them."""
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": template["spec"]}
        return self.run("kubectl", "-n", namespace, "create", "-f", "-", document=pod, check=check)


@contextmanager
def api_server(folder):
    token, authority = secrets.token_hex(), trustme.CA()
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(folder / "server.pem")
    authority.cert_pem.write_to_path(folder / "ca.pem")
    authority.private_key_pem.write_to_path(folder / "accounts.pem")
    (folder / "tokens.csv").write_text(f"{token},admin,1,system:masters\n")
    store, peer, port = f"http://127.0.0.1:{free_port()}", f"http://127.0.0.1:{free_port()}", free_port()
    config = {
        "clusters": [
            {"name": "test", "cluster": {"server": f"https://127.0.0.1:{port}", "certificate-authority": "ca.pem"}}
        ],
        "users": [{"name": "test", "user": {"token": token}}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        "current-context": "test",
    }
    (folder / "kubeconfig").write_text(json.dumps({"apiVersion": "v1", "kind": "Config"} | config))
    etcd = {"data-dir": folder / "etcd", "listen-client-urls": store, "advertise-client-urls": store}
    etcd |= {"listen-peer-urls": peer, "initial-advertise-peer-urls": peer, "initial-cluster": f"default={peer}"}
    server = {
        "etcd-servers": store,
        "bind-address": "127.0.0.1",
        "advertise-address": "127.0.0.1",
        "secure-port": port,
        "tls-cert-file": folder / "server.pem",
        "tls-private-key-file": folder / "server.pem",
        "token-auth-file": folder / "tokens.csv",
        "service-account-key-file": folder / "accounts.pem",
        "service-account-signing-key-file": folder / "accounts.pem",
        "service-account-issuer": "https://kubernetes.default.svc",
        "service-cluster-ip-range": "10.0.0.0/24",
        "endpoint-reconciler-type": "none",
    }
    with running("etcd", etcd, folder), running("kube-apiserver", server, folder):
        cluster = Cluster(folder / "kubeconfig")
        wait_for(lambda: cluster.run("kubectl", "get", "--raw", "/readyz", check=False).returncode == 0, 120)
        yield cluster
