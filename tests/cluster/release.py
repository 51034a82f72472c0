"""The release `latentwatch` on a node, as its operator handles it."""

import json
import time
from contextlib import contextmanager

from prometheus_client.parser import text_string_to_metric_families

from latentwatch.engines.vllm_server import LOCAL_ENVIRONMENT
from scripts.attachments import CHART
from tests.cluster.images import MODEL, REPOSITORY, VLLM
from tests.cluster.observers import Observers
from tests.cluster.tools import eventually
from tests.support.cluster import manifest

NAMESPACE = "models"
VLLM_URL = f"http://latentwatch-vllm.{NAMESPACE}.svc:8000"
VLLM_PODS, MONITOR_PODS = "app.kubernetes.io/component=vllm", "app.kubernetes.io/component=monitor"
USUAL, DRIFTED = ("hobbies",), ("hobbies", "base64")
ENGINE = f"{MODEL} --served-model-name tiny --enforce-eager --dtype float32 --max-model-len 256 --block-size 32".split()
_FRUGAL = {"OMP_NUM_THREADS": "1", "TORCHDYNAMO_DISABLE": "1"}  # the image has no compiler
ENGINE_ENVIRONMENT = [{"name": name, "value": value} for name, value in (LOCAL_ENVIRONMENT | _FRUGAL).items()]
ONE_GPU = {"requests": {"cpu": "100m"}, "limits": {"nvidia.com/gpu": 1}}
# Only values that release 0.1.0 has.
VALUES = {
    "image": {"repository": REPOSITORY},
    "vllm": {
        "image": VLLM,
        "apiKeySecret": "api",
        "model": MODEL,
        "args": ENGINE[1:],
        "env": ENGINE_ENVIRONMENT,
        "resources": ONE_GPU,
    },
    "tap": {"sampleRate": 50},
    "monitor": {"learnFor": 0, "learnRequests": 300, "alertAfter": 5, "falseNoticesPerDay": 0.01},
    "storage": {"storageClassName": "local"},
}
NO_SIGNATURES = "monitor.signatures.enabled=false"  # random weights tell no attack from anything else


class Release:
    def __init__(self, node, folder, settings, client_image):
        self.node, self.cluster = node, node.cluster
        (folder / "values.json").write_text(json.dumps(VALUES))
        self.values = ["--values", str(folder / "values.json"), "--set", settings]
        self.cluster.restricted_namespace(NAMESPACE)
        self.cluster.apply(NAMESPACE, manifest("v1", "Secret", "api", stringData={"key": "sesame"}))  # as in client.py
        self.observers = Observers(self.cluster, client_image, NAMESPACE, *self.values)

    def kubectl(self, *arguments, **options):
        return self.cluster.run("kubectl", "-n", NAMESPACE, *arguments, **options)

    def helm(self, verb, *arguments, chart=CHART, **options):
        return self.cluster.run("helm", verb, "latentwatch", chart, "-n", NAMESPACE, *arguments, **options)

    def change(self, settings, **options):
        return self.helm("upgrade", "--reuse-values", "--set", settings, **options)

    def settle(self):
        """Waits until each Deployment has only ready pods of its present template."""

        def rolled_out():
            for pod in self.pods():
                restarts = [found["restartCount"] for found in pod["status"].get("containerStatuses", ())]
                assert max(restarts, default=0) < 3, f"{pod['metadata']['name']} keeps failing"
            return self.kubectl("rollout", "status", "deployments", "--timeout=20s", check=False).returncode == 0

        eventually(rolled_out, 900)
        eventually(lambda: not any("deletionTimestamp" in pod["metadata"] for pod in self.pods()), 180)

    def pods(self, selector="app.kubernetes.io/component!=check"):
        return self.cluster.get(NAMESPACE, "pods", "--selector", selector)

    def names(self, *selector):
        return {pod["metadata"]["name"] for pod in self.pods(*selector)}

    def page(self, pod, path):
        """Gives a page of the monitor in that pod, or nothing if it does not answer."""
        url = f"/api/v1/namespaces/{NAMESPACE}/pods/{pod}:9471/proxy{path}"
        return self.kubectl("get", "--raw", url, "--request-timeout=3s", check=False).stdout

    def metric(self, pod, name):
        """Gives the sum of that monitor's series of the name, or None if it has none."""
        families = text_string_to_metric_families(self.page(pod, "/metrics"))
        values = [one.value for family in families for one in family.samples if one.name == f"latentwatch_{name}"]
        return sum(values) if values else None

    def status(self, pod):
        """Asks in the pod, as an operator does, since the route needs a token."""
        if status := self.page(pod, "/api/v1/status"):  # an earlier release, or the supervisor
            return json.loads(status)
        command = ("exec", pod, "-c", "latentwatch", "--", "latentwatch", "status", "--json")
        return json.loads(self.kubectl(*command, check=False).stdout or "{}")

    def watched(self, pod):
        """Gives the names of the pods from which that monitor is getting samples."""
        taps = (tap["report"] for tap in self.status(pod).get("taps", ()) if tap["state"] != "dead")
        return {tap["source"]["pod"] for tap in taps if tap["mode"] == "full" and tap["sampled"]}

    def baseline(self):
        """Gives the id of the one baseline that the monitors watch against, as Prometheus has it."""
        found = self.observers.query("latentwatch_baseline_info")
        ids = {series["metric"]["baseline_id"] for series in found}
        return ids.pop() if len(ids) == 1 else None

    @contextmanager
    def serving(self, during, excused=()):
        """Checks that requests were answered all through the block, and prints how many.

        An attempt may fail only if it was under way at a time in `excused` or began within 5 s of one, and the request
        must then succeed on another. One that a stopping pod has taken may hang until the pod is killed.
        """
        before, started = self.observers.report(), time.monotonic()
        yield
        seen = self.observers.report()["answered"]
        eventually(lambda: self.observers.report()["answered"] >= seen + 5, 60)
        after, seconds = self.observers.report(), time.monotonic() - started
        answered, attempts = after["answered"] - before["answered"], after["failed_attempts"]
        attempts = attempts[len(before["failed_attempts"]) :]
        print(f"\n{during}: {answered} requests in {seconds:.0f} s, {len(attempts)} failed attempts")
        assert after["failed"] == 0, attempts
        for one in attempts:
            print(f"  {one['cause']}, after {one['ended'] - one['began']:.1f} s")
            assert any(one["began"] - 5 < moment < one["ended"] + 1 for moment in excused), (attempts, excused)
        assert answered >= seconds, "fewer than one a second"

    @contextmanager
    def untouched(self, *selector):
        """Checks that these pods are the same after the block, and that vLLM was not restarted in them."""
        before = self.names(*selector)
        yield
        pods = self.pods(*selector)
        assert {pod["metadata"]["name"] for pod in pods if "deletionTimestamp" not in pod["metadata"]} == before
        containers = (found for pod in pods for found in pod["status"]["containerStatuses"])
        assert not [found for found in containers if found["name"] == "vllm" and found["restartCount"]]
