"""Rendered pods as local processes. A volume is a folder, and every address is on loopback; the rest is as rendered."""

import base64
import os
import re
import signal
import subprocess
import sysconfig
import venv
from contextlib import ExitStack, suppress
from pathlib import Path

from latentwatch.engines.vllm_server import LOCAL_ENVIRONMENT, free_port


def python_without_latentwatch(folder):
    """This environment as vLLM's image would have it. Gives its `bin` folder."""
    venv.create(folder, symlinks=True)
    (packages,) = folder.glob("lib/*/site-packages")
    for entry in Path(sysconfig.get_path("purelib")).iterdir():
        if "latentwatch" not in entry.name:
            (packages / entry.name).symlink_to(entry)
    launcher = folder / "bin/vllm"
    launcher.write_text(f'#!/bin/sh\nexec {folder}/bin/python -m vllm.entrypoints.cli.main "$@"\n')
    launcher.chmod(0o755)
    return folder / "bin"


class LocalPods(ExitStack):
    def __init__(self, folder, documents, vllm_bin):
        super().__init__()
        self.folder = folder
        self.ports = {port: str(free_port()) for port in ("8000", "9470", "9471")}
        self.secrets = {
            found["metadata"]["name"]: {key: base64.b64decode(value) for key, value in found["data"].items()}
            for found in documents
            if found["kind"] == "Secret"
        }
        self.containers = {}
        self._deployments = [found for found in documents if found["kind"] == "Deployment"]
        self._bins = {"latentwatch": sysconfig.get_path("scripts"), "vllm/vllm-openai": vllm_bin}

    def start(self):
        for deployment in self._deployments:
            pod, spec = f"{deployment['metadata']['name']}-0", deployment["spec"]["template"]["spec"]
            volumes = {volume["name"]: self._volume(pod, volume) for volume in spec["volumes"]}
            for container in (*spec.get("initContainers", ()), *spec["containers"]):
                self.containers[container["name"]] = command, environment = self._resolve(pod, container, volumes)
                log = self.enter_context((self.folder / f"{container['name']}.log").open("wb"))
                process = subprocess.Popen(
                    command, env=environment, cwd=self.folder, stdout=log, stderr=log, start_new_session=True
                )
                self.callback(_kill, process)
                if container not in spec["containers"] and container.get("restartPolicy") != "Always":
                    assert process.wait() == 0

    def exec(self, container, *command):
        """As `kubectl exec`."""
        return subprocess.run(command, env=self.containers[container][1], capture_output=True, text=True)

    def _volume(self, pod, volume):
        claim = volume.get("persistentVolumeClaim", {}).get("claimName")
        folder = self.folder / (f"claim-{claim}" if claim else f"{pod[-6:]}-{volume['name'][-6:]}")
        folder.mkdir(exist_ok=True)
        if secret := volume.get("secret"):
            content = self.secrets[secret["secretName"]]
            for item in secret.get("items") or [{"key": key, "path": key} for key in content]:
                (folder / item["path"]).write_bytes(content[item["key"]])
        return folder

    def _resolve(self, pod, container, volumes):
        mounts = {mount["mountPath"]: str(volumes[mount["name"]]) for mount in container["volumeMounts"]}

        def local(text):
            text = re.sub("|".join(sorted(mounts, key=len, reverse=True)), lambda found: mounts[found[0]], text)
            text = re.sub(r"0\.0\.0\.0|[\w.-]+\.svc", "127.0.0.1", text)
            return re.sub(r"(?:^|(?<=:))(8000|947[01])$", lambda found: self.ports[found[0]], text)

        def value(variable):
            match variable.get("valueFrom"):
                case {"fieldRef": {"fieldPath": "metadata.name"}}:
                    return pod
                case {"fieldRef": _}:  # an annotation that the pod does not have
                    return ""
                case {"resourceFieldRef": {"resource": "limits.memory"}}:
                    return str(int(container["resources"]["limits"]["memory"].removesuffix("Gi")) * 2**30)
                case {"secretKeyRef": {"name": name, "key": key}}:
                    return self.secrets[name][key].decode()
            return local(variable["value"])

        environment = {"PATH": f"{self._bins[container['image'].partition(':')[0]]}:{os.defpath}"}
        environment |= LOCAL_ENVIRONMENT if container["name"] == "vllm" else {}
        environment |= {name: os.environ[name] for name in ("OMP_NUM_THREADS", "VLLM_CACHE_ROOT")}  # for speed
        for variable in container.get("env", ()):
            environment[variable["name"]] = re.sub(r"\$\((\w+)\)", lambda found: environment[found[1]], value(variable))
        return [local(word) for word in container["command"] + container.get("args", [])], environment


def _kill(process):
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()
