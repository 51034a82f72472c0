"""Runs in a pod: lists each port of a namespace's pods for Prometheus, whose Debian build cannot ask Kubernetes."""

import json
import os
import re
import socket
import ssl
import urllib.request
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")


def address(host, port):
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def targets(namespace):
    server = address(os.environ["KUBERNETES_SERVICE_HOST"], os.environ["KUBERNETES_SERVICE_PORT"])
    url = f"https://{server}/api/v1/namespaces/{namespace}/pods?fieldSelector=status.phase=Running"
    request = urllib.request.Request(url, headers={"Authorization": f"Bearer {(ACCOUNT / 'token').read_text()}"})
    with urllib.request.urlopen(request, context=ssl.create_default_context(cafile=ACCOUNT / "ca.crt")) as answer:
        pods = json.load(answer)["items"]
    for pod in pods:
        own = {"label_" + re.sub(r"\W", "_", name): value for name, value in pod["metadata"]["labels"].items()}
        for container in pod["spec"].get("initContainers", []) + pod["spec"]["containers"]:
            for port in container.get("ports", ()):
                meta = own | {
                    "container_port_name": port.get("name", ""),
                    "container_port_number": port["containerPort"],
                }
                labels = {f"__meta_kubernetes_pod_{name}": str(value) for name, value in meta.items()}
                labels |= {"namespace": namespace, "pod": pod["metadata"]["name"], "container": container["name"]}
                yield {"targets": [address(pod["status"]["podIP"], port["containerPort"])], "labels": labels}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        body = json.dumps(list(targets(self.path.strip("/"))))
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *_):
        pass


if __name__ == "__main__":
    HTTPServer.address_family = socket.AF_INET6 if socket.has_dualstack_ipv6() else socket.AF_INET
    HTTPServer(("", 8080), Handler).serve_forever()
