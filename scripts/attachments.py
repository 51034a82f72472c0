"""The chart's pod parts as plain files, for those who attach without Helm: Kustomize and the serving stacks."""

from __future__ import annotations

import subprocess
from functools import cache
from pathlib import Path
from typing import Any

import yaml

CHART = Path(__file__).parents[1] / "helm/latentwatch"
NOTE = "# Made from the chart by `make generated`."
# An engine's GPUs are seldom spare, so an old pod goes before a new one comes.
ONE_BY_ONE = {"type": "RollingUpdate", "rollingUpdate": {"maxSurge": 0, "maxUnavailable": 1}}
PYTHONPATH = {"name": "PYTHONPATH", "value": "$(PYTHONPATH):/opt/latentwatch-tap"}  # as in `latentwatch.tapEnv`
VLLM_IMAGE = yaml.safe_load((CHART / "values.yaml").read_text())["vllm"]["image"]


def render(*arguments: str, chart: Path = CHART) -> list[dict[str, Any]]:
    command = ["helm", "template", "latentwatch", chart, "--kube-version", "1.34", *arguments]
    return list(filter(None, yaml.safe_load_all(subprocess.run(command, capture_output=True, check=True).stdout)))


@cache
def parts(topology: str) -> dict[str, Any]:
    """Takes the tap's parts from the chart's pod. The installer names no user id, so that OpenShift admits it too.

    A sidecar does name one: it must stay the owner of the files that it has stored.
    """
    values = f"topology={topology},openshift={str(topology == 'shared').lower()}"
    documents = render("--set", values, "--show-only", "templates/vllm.yaml")
    (pod,) = (found["spec"]["template"] for found in documents if found["kind"] == "Deployment")
    spec, vllm = pod["spec"], pod["spec"]["containers"][0]
    env = [PYTHONPATH, *(variable for variable in vllm["env"] if variable["name"].startswith("LATENTWATCH"))]
    for variable in env:  # the Service's short name works in whichever namespace the release is
        if variable["name"] == "LATENTWATCH_TARGET" and topology == "shared":
            variable["value"] = "latentwatch:9470"
    return {
        "labels": {name: value for name, value in pod["metadata"]["labels"].items() if name.startswith("latentwatch")},
        "initContainers": spec["initContainers"],
        "env": env,
        "volumeMounts": [mount for mount in vllm["volumeMounts"] if mount["name"].startswith("latentwatch")],
        "volumes": [volume for volume in spec["volumes"] if volume["name"].startswith("latentwatch")],
    }


def container(name: str, topology: str, role: str = "") -> dict[str, Any]:
    found = parts(topology)
    env = found["env"] + [{"name": "LATENTWATCH_ROLE", "value": role}] * bool(role)
    return {"name": name, "env": env, "volumeMounts": found["volumeMounts"]}


def pod_spec(server: dict[str, Any], topology: str = "shared") -> dict[str, Any]:
    found = parts(topology)
    return {"initContainers": found["initContainers"], "containers": [server], "volumes": found["volumes"]}


def document(content: dict[str, Any], comment: str) -> str:
    class Dumper(yaml.SafeDumper):
        def ignore_aliases(self, data: Any) -> bool:
            return True

    return (
        f"{NOTE}\n# {comment}\n{yaml.dump(content, Dumper=Dumper, sort_keys=False, default_flow_style=None, width=110)}"
    )


def kustomize() -> str:
    vllm = container("vllm", "sidecar")
    vllm["env"].remove(PYTHONPATH)  # a merge would replace the container's own; kustomization.yaml appends it
    pod = {
        "metadata": {"labels": parts("sidecar")["labels"], "annotations": {"latentwatch/group": "its name"}},
        "spec": pod_spec(vllm, "sidecar"),
    }
    patch = {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "any"}, "spec": {"template": pod}}
    return document(patch, "kustomization.yaml applies it.")


def kustomize_policy() -> str:
    (policy,) = render("--show-only", "templates/network-policy.yaml")
    comment = "Policies add up: if one of yours says who may reach vLLM, take the last rule out."
    return document(policy | {"metadata": {"name": "latentwatch"}}, comment)


def deployment() -> str:
    pod = {"metadata": {"labels": parts("shared")["labels"]}, "spec": pod_spec(container("vllm", "shared"))}
    comment = "../attach.sh applies it. Change `name: vllm` to your container's name."
    return document({"spec": {"template": pod}}, comment)


def monitor(selector: dict[str, str], stack: str) -> str:
    values = {"topology": "shared", "vllm": {"enabled": False}, "attached": {"selector": selector, "port": 8000}}
    return document(values, f"Values for latentwatch's chart, as the release `latentwatch`, beside {stack}.")


def production_stack() -> str:
    found = parts("shared")
    (installer,) = found["initContainers"]
    repository, tag = VLLM_IMAGE.split(":")
    model = {
        "name": "model",
        "repository": repository,
        "tag": tag,
        "modelURL": "HuggingFaceTB/SmolLM2-135M-Instruct",
        "replicaCount": 2,
        "requestCPU": 4,
        "requestMemory": "16Gi",
        "requestGPU": 1,
        "podLabels": found["labels"],
        "initContainer": {name: installer[name] for name in ("name", "image", "command", "resources")}
        | {"extraVolumeMounts": installer["volumeMounts"]},
        "env": found["env"],
        "extraVolumeMounts": found["volumeMounts"],
        "extraVolumes": found["volumes"],
    }
    comment = "Values for vllm-stack. Take the strategy, and add the keys from podLabels on to your own modelSpec."
    return document({"servingEngineSpec": {"strategy": ONE_BY_ONE, "modelSpec": [model]}}, comment)


def kserve_pod(role: str = "") -> dict[str, Any]:
    """Names vLLM's own image in place of the preset's. It runs as root unless told otherwise, which KServe forbids."""
    server = container("main", "shared", role) | {"image": VLLM_IMAGE, "securityContext": {"runAsUser": 65532}}
    return pod_spec(server | {"env": [*server["env"], {"name": "USER", "value": "vllm"}]})


def kserve_service(spec: dict[str, Any], comment: str) -> str:
    head = {"apiVersion": "serving.kserve.io/v1alpha2", "kind": "LLMInferenceService", "metadata": {"name": "model"}}
    model = {"model": {"uri": "hf://HuggingFaceTB/SmolLM2-135M-Instruct", "name": "model"}}
    return document(head | {"spec": model | spec}, f"{comment}\n# On OpenShift, leave out runAsUser.")


def kserve() -> str:
    spec = {"labels": parts("shared")["labels"], "template": kserve_pod()}
    return kserve_service(spec, "For KServe. Add labels and template to your own LLMInferenceService.")


def kserve_distributed() -> str:
    def workload(role: str) -> dict[str, Any]:
        pods = {"labels": parts("shared")["labels"], "template": kserve_pod(role), "worker": kserve_pod(role)}
        return pods | {"parallelism": {"data": 2, "dataLocal": 1}}

    comment = "For KServe with prefill pods or workers. Add to each of those that you have; every worker needs the tap."
    return kserve_service(workload("decode") | {"prefill": workload("prefill")}, comment)


def llm_d() -> str:
    """Adds no label: that chart puts its labels in the Deployments' selectors, which cannot be changed."""
    server = {"image": VLLM_IMAGE, "modelCommand": "vllmServe", "mountModelVolume": True}
    values = {
        role: {"strategy": ONE_BY_ONE} | pod_spec(container("vllm", "shared", role) | server)
        for role in ("decode", "prefill")
    }
    return document(values, "Values for llm-d-modelservice. Helm replaces a list whole, so add your own entries here.")


TAPPED = {"latentwatch/tap": "latentwatch"}
FILES = {
    "deploy/kustomize/sidecar.yaml": kustomize,
    "deploy/kustomize/network-policy.yaml": kustomize_policy,
    "deploy/stacks/monitor.yaml": lambda: monitor(TAPPED, "deployment.yaml or production-stack.yaml"),
    "deploy/stacks/deployment.yaml": deployment,
    "deploy/stacks/production-stack.yaml": production_stack,
    # Workers have the tap too, but take no requests.
    "deploy/stacks/kserve-monitor.yaml": lambda: monitor(TAPPED | {"kserve.io/component": "workload"}, "KServe"),
    "deploy/stacks/kserve.yaml": kserve,
    "deploy/stacks/kserve-distributed.yaml": kserve_distributed,
    "deploy/stacks/llm-d-monitor.yaml": lambda: monitor({"llm-d.ai/inference-serving": "true"}, "llm-d"),
    "deploy/stacks/llm-d.yaml": llm_d,
}
