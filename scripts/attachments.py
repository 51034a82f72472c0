"""The chart's pod parts as plain files, for those who attach without Helm: Kustomize and the serving stacks."""

from __future__ import annotations

import subprocess
from functools import cache
from pathlib import Path
from typing import Any

import yaml

CHART = Path(__file__).parents[1] / "helm/latentwatch"
NOTE = "# Made from the chart by `make generated`."


def render(*arguments: str) -> list[dict[str, Any]]:
    command = ["helm", "template", "latentwatch", CHART, "--kube-version", "1.34", *arguments]
    return list(filter(None, yaml.safe_load_all(subprocess.run(command, capture_output=True, check=True).stdout)))


@cache
def parts(topology: str) -> dict[str, Any]:
    documents = render("--set", f"topology={topology}", "--show-only", "templates/vllm.yaml")
    (pod,) = (found["spec"]["template"] for found in documents if found["kind"] == "Deployment")
    spec, vllm = pod["spec"], pod["spec"]["containers"][0]
    env = [variable for variable in vllm["env"] if variable["name"] not in ("HOME", "USER")]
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
    pod = {
        "metadata": {"labels": parts("sidecar")["labels"], "annotations": {"latentwatch/group": "its name"}},
        "spec": pod_spec(container("vllm", "sidecar"), "sidecar"),
    }
    patch = {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "any"}, "spec": {"template": pod}}
    return document(patch, "kustomization.yaml applies it.")


def production_stack() -> str:
    found = parts("shared")
    (installer,) = found["initContainers"]
    model = {
        "name": "model",
        "repository": "vllm/vllm-openai",
        "tag": "v0.32.0",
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
    comment = "Values for vllm-stack. Add the keys from podLabels on to your own modelSpec."
    return document({"servingEngineSpec": {"modelSpec": [model]}}, comment)


def kserve() -> str:
    spec = {
        "model": {"uri": "hf://HuggingFaceTB/SmolLM2-135M-Instruct", "name": "model"},
        "labels": parts("shared")["labels"],
        "template": pod_spec(container("main", "shared")),
    }
    head = {"apiVersion": "serving.kserve.io/v1alpha2", "kind": "LLMInferenceService", "metadata": {"name": "model"}}
    return document(head | {"spec": spec}, "For KServe. Add labels and template to your own LLMInferenceService.")


def llm_d() -> str:
    server = {"image": "vllm/vllm-openai:v0.32.0", "modelCommand": "vllmServe", "mountModelVolume": True}
    values = {
        "modelArtifacts": {"labels": parts("shared")["labels"]},
        **{role: pod_spec(container("vllm", "shared", role) | server) for role in ("decode", "prefill")},
    }
    return document(values, "Values for llm-d-modelservice. Helm replaces a list whole, so add your own entries here.")


FILES = {
    "deploy/kustomize/sidecar.yaml": kustomize,
    "deploy/stacks/production-stack.yaml": production_stack,
    "deploy/stacks/kserve.yaml": kserve,
    "deploy/stacks/llm-d.yaml": llm_d,
}
