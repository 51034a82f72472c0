"""Prometheus, Alertmanager and the client, as pods. This does the Prometheus operator's work on the chart's objects."""

import json
import re
from urllib.parse import urlencode

import yaml

from scripts.attachments import render
from tests.cluster.images import PROMETHEUS
from tests.cluster.tools import ROOT, eventually
from tests.support.cluster import manifest

NAMESPACE = "observers"
PORTS = {"prometheus": 9090, "alertmanager": 9093, "client": 8080, "discovery": 8080}
_META = "__meta_kubernetes_pod_"


class Observers:
    def __init__(self, cluster, client_image, namespace, *arguments):
        """Watches the release that Helm's `arguments` describe."""
        self.cluster = cluster
        wanted = render(
            "--namespace", namespace, *arguments, "--set", "podMonitor.enabled=true,prometheusRule.enabled=true"
        )
        programs = {
            "prometheus": (PROMETHEUS, "prometheus --config.file=/files/prometheus.yaml --storage.tsdb.path=/tmp/data"),
            "alertmanager": (
                PROMETHEUS,
                "alertmanager --config.file=/files/alertmanager.yaml --storage.path=/tmp --cluster.listen-address=",
            ),
            "client": (client_image, "python /files/client.py"),
            "discovery": (client_image, "python /files/discovery.py"),
        }
        reader = {"apiGroups": [""], "resources": ["pods"], "verbs": ["list"]}
        binding = {
            "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "pod-reader"},
            "subjects": [{"kind": "ServiceAccount", "name": "default", "namespace": NAMESPACE}],
        }
        cluster.apply(
            NAMESPACE,
            manifest("v1", "Namespace", NAMESPACE),
            manifest("rbac.authorization.k8s.io/v1", "ClusterRole", "pod-reader", rules=[reader]),
            manifest("rbac.authorization.k8s.io/v1", "ClusterRoleBinding", "pod-reader", **binding),
            manifest("v1", "ConfigMap", "files", data=_files(wanted, namespace)),
            *(found for name, program in programs.items() for found in _served(name, *program)),
        )
        cluster.run(
            "kubectl", "-n", NAMESPACE, "wait", "deployments", "--all", "--for=condition=Available", "--timeout=5m"
        )
        eventually(
            lambda: self._get("client", "/", check=False) and self._get("prometheus", "/api/v1/rules", check=False)
        )

    def send(self, url, rate, *sources):
        """From now on sends so many requests a second, each from one of these sources of tests/support/overlap.py."""
        self._get("client", f"/?{urlencode({'url': url, 'rate': rate, 'sources': ','.join(sources)})}")

    def report(self):
        return self._get("client", "/")

    def alerts(self, name):
        """Lists each alert of that name in each message that the webhook got."""
        messages = self.report()["messages"]
        return [alert for message in messages for alert in message["alerts"] if alert["labels"]["alertname"] == name]

    def query(self, expression):
        return self._get("prometheus", f"/api/v1/query?{urlencode({'query': expression})}")["data"]["result"]

    def _get(self, service, path, check=True):
        url = f"/api/v1/namespaces/{NAMESPACE}/services/{service}:{PORTS[service]}/proxy{path}"
        return json.loads(self.cluster.run("kubectl", "get", "--raw", url, check=check).stdout or "null")


def _served(name, image, command):
    labels, port = {"app.kubernetes.io/name": name}, PORTS[name]
    container = {"name": name, "image": image, "command": command.split(), "workingDir": "/"}
    container |= {"volumeMounts": [{"name": "files", "mountPath": "/files"}]}
    pod = {"containers": [container], "volumes": [{"name": "files", "configMap": {"name": "files"}}]}
    template = {"metadata": {"labels": labels}, "spec": pod}
    yield manifest("apps/v1", "Deployment", name, spec={"selector": {"matchLabels": labels}, "template": template})
    yield manifest("v1", "Service", name, spec={"selector": labels, "ports": [{"port": port}]})


def _files(documents, namespace):
    (rules,) = (found["spec"] for found in documents if found["kind"] == "PrometheusRule")
    prometheus = {
        "global": {"scrape_interval": "5s", "evaluation_interval": "5s"},
        "rule_files": ["rules.yaml"],
        "scrape_configs": [_job(found, namespace) for found in documents if found["kind"] == "PodMonitor"],
        "alerting": {"alertmanagers": [{"static_configs": [{"targets": [f"alertmanager:{PORTS['alertmanager']}"]}]}]},
    }
    routing = yaml.safe_load((ROOT / "deploy/compose/alertmanager.yaml").read_text())
    routing["route"] |= {"group_wait": "1s", "group_interval": "5s"}
    routing["receivers"][0]["webhook_configs"] = [{"url": f"http://client:{PORTS['client']}/", "send_resolved": True}]
    configs = {"prometheus.yaml": prometheus, "rules.yaml": rules, "alertmanager.yaml": routing}
    scripts = (ROOT / "tests" / name for name in ("cluster/client.py", "cluster/discovery.py", "support/overlap.py"))
    return {name: json.dumps(config) for name, config in configs.items()} | {p.name: p.read_text() for p in scripts}


def _job(pod_monitor, namespace):
    (endpoint,) = pod_monitor["spec"]["podMetricsEndpoints"]
    labels = pod_monitor["spec"]["selector"]["matchLabels"]
    kept = {"label_" + re.sub(r"\W", "_", name): value for name, value in labels.items()}
    kept["container_port_name"] = endpoint["port"]
    steps = [{"action": "keep", "source_labels": [_META + name], "regex": value} for name, value in kept.items()]
    discovery = [{"url": f"http://discovery:{PORTS['discovery']}/{namespace}", "refresh_interval": "5s"}]
    name = f"{namespace}/{pod_monitor['metadata']['name']}"
    return {"job_name": name, "http_sd_configs": discovery, "relabel_configs": steps}
