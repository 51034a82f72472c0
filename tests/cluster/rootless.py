"""One Kubernetes node in namespaces of its own, as an unprivileged user, with a network that has no way out.

Its root is user 100000 of the machine, so it can change no sysctl or cgroup there. Everything in it descends from one
first process, which ends when this one closes its input or dies.
"""

import json
import os
import shutil
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager
from ipaddress import ip_network
from pathlib import Path

from tests.cluster.images import PAUSE
from tests.cluster.tools import TOOLS, environment, eventually, link, run
from tests.support.cluster import Cluster, control_plane

FIRST_ID, IDS = 100_000, 2**31  # OpenShift's user ids are above a billion
NETWORKS = {"ipv4": ("10.88.0.0/24", "10.89.0.0/24"), "ipv6": ("fd00:88::/112", "fd00:89::/112")}  # pods, Services
KUBERNETES = ("etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubelet", "kube-proxy")
CONTAINERD_SOCKET = "/run/containerd/containerd.sock"
# The second `unshare` waits for the ids to be mapped. bash, as process 1, reaps what is orphaned.
_FIRST_PROCESS = """echo; read _
exec unshare --net --mount --pid --uts --ipc --fork --kill-child --mount-proc bash -c 'echo; read _'"""
_SET_UP = """hostname node
mount --make-rshared /
for folder in /run /var/lib /var/log; do mount -t tmpfs tmpfs $folder; done
ip link set lo up
ip link add pods address 02:00:00:00:00:01 type bridge
ip link add anchor type veth peer name anchor-peer  # a bridge without a port is down
ip link set anchor master pods
for device in anchor anchor-peer pods; do ip link set $device up; done
ip address add {address}/{pods.prefixlen} dev pods {options}
ip route add {services} dev pods
echo 1 >/proc/sys/net/ipv{pods.version}/conf/all/forwarding  # of this network namespace
"""
_CONTAINERD = """version = 2
root = "{folder}/containerd"
disabled_plugins = ["io.containerd.internal.v1.opt"]
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{pause}"
disable_cgroup = true
disable_apparmor = true
disable_hugetlb_controller = true
restrict_oom_score_adj = true
cni = {{bin_dir = "{folder}/tools/usr/lib/cni", conf_dir = "{folder}/cni"}}
"""


class RootlessNode:
    def __init__(self, folder, process):
        self.folder, self.programs = folder, {}
        self._enter = ["nsenter", f"--target={process}", "--user", "--net", "--mount", "--pid", "--uts", "--ipc"]
        self._variables = environment(folder / "tools") | {"HOME": str(folder)}
        self.cluster = Cluster(folder / "kubeconfig", ["nsenter", f"--target={process}", "--net"])

    def run(self, *command, **options):
        return run(*self._enter, *command, env=self._variables, **options)

    def start(self, program, flags):
        with (self.folder / f"{program}.log").open("wb") as log:
            command = [*self._enter, program, *(f"--{name}={value}" for name, value in flags.items())]
            return subprocess.Popen(command, env=self._variables, stdin=subprocess.DEVNULL, stdout=log, stderr=log)

    def is_running(self):
        for name, process in self.programs.items():
            assert process.poll() is None, f"{name} has ended:\n{(self.folder / f'{name}.log').read_text()[-3000:]}"
        return True

    def load(self, archive):
        with archive.open("rb") as content:
            self.run("ctr", "-n", "k8s.io", "images", "import", "-", stdin=content)

    def write(self, name, content):
        (self.folder / name).parent.mkdir(exist_ok=True)
        (self.folder / name).write_text(content if isinstance(content, str) else json.dumps(content))
        return self.folder / name


@contextmanager
def rootless(family, images):
    pods, services = map(ip_network, NETWORKS[family])
    with tempfile.TemporaryDirectory(prefix="lw-node-") as name, ExitStack() as started:
        folder = Path(name)
        os.chown(folder, FIRST_ID, FIRST_ID)
        shutil.copytree(TOOLS, folder / "tools", symlinks=True, copy_function=link)  # the checkout may be private
        for program in KUBERNETES:
            link(shutil.which(program), folder / "tools/bin" / program)
        with _namespaces() as process:
            node = RootlessNode(folder, process)
            options = "nodad" if pods.version == 6 else ""
            node.run("sh", "-ec", _SET_UP.format(address=pods[1], pods=pods, services=services, options=options))
            for program, flags in _programs(node, pods, services).items():
                node.programs[program] = started.enter_context(node.start(program, flags))
                if program == "kube-apiserver":
                    eventually(lambda: node.is_running() and node.cluster.ready())
                    node.load(images.pause())
                if program == "kubelet":  # kube-proxy would wait half a minute before it looked for the node again
                    eventually(lambda: node.is_running() and node.cluster.get("default", "nodes"))
            yield node


@contextmanager
def _namespaces():
    """Yields the id of the first process."""
    command = ["unshare", "--user", "sh", "-c", _FIRST_PROCESS]
    user = {"user": FIRST_ID, "group": FIRST_ID, "extra_groups": [], "cwd": "/", "env": {"PATH": os.defpath}}
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0, **user) as outer:
        assert outer.stdout.readline(), "this machine allows no user namespace"
        for kind in ("uid", "gid"):
            Path(f"/proc/{outer.pid}/{kind}_map").write_text(f"0 {FIRST_ID} {IDS}")
        outer.stdin.write(b"\n")
        assert outer.stdout.readline(), "this machine allows no namespaces within a user namespace"
        yield int(run("pgrep", "--parent", outer.pid))


def _programs(node, pods, services):
    """Writes each program's files, and gives their flags in the order in which they start."""
    folder, address = node.folder, str(pods[1])
    etcd, server = control_plane(folder, address, 6443, str(services[1]))
    client = {"kubeconfig": folder / "kubeconfig"}
    alone = client | {"leader-elect": "false", "secure-port": 0}
    everywhere = "::/0" if pods.version == 6 else "0.0.0.0/0"
    addresses = {"type": "host-local", "subnet": str(pods), "routes": [{"dst": everywhere, "gw": address}]}
    bridge = {"type": "bridge", "bridge": "pods", "hairpinMode": pods.version == 4, "ipam": addresses}
    node.write("cni/pods.conflist", {"cniVersion": "1.0.0", "name": "pods", "plugins": [bridge]})
    kubelet = {
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "containerRuntimeEndpoint": f"unix://{CONTAINERD_SOCKET}",
        "featureGates": {"KubeletInUserNamespace": True},
        "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
        "authorization": {"mode": "AlwaysAllow"},
        "cgroupsPerQOS": False,
        "enforceNodeAllocatable": [],
        "failSwapOn": False,
        "localStorageCapacityIsolation": False,
        "evictionHard": {"memory.available": "1Mi"},
        "imageGCHighThresholdPercent": 100,  # nothing could pull an image again
        "volumePluginDir": "/var/lib/kubelet/volume-plugins",
        "resolvConf": "",
        "clusterDNS": [address],
        "clusterDomain": "cluster.local",
    }
    conntrack = ("max-per-core", "tcp-timeout-established", "tcp-timeout-close-wait")
    proxy = {f"conntrack-{name}": 0 for name in conntrack} | {"oom-score-adj": 0, "masquerade-all": "true"}
    corefile = f"cluster.local {{\nbind {address}\nkubernetes {{\nkubeconfig {folder}/kubeconfig test\n}}\n}}"
    keys = {"service-account-private-key-file": folder / "accounts.pem", "root-ca-file": folder / "ca.pem"}
    return {
        "containerd": {"config": node.write("containerd.toml", _CONTAINERD.format(folder=folder, pause=PAUSE))},
        "etcd": etcd,
        "kube-apiserver": server
        | {"service-cluster-ip-range": services, "kubelet-preferred-address-types": "InternalIP"},
        "kube-controller-manager": alone | keys | {"flex-volume-plugin-dir": kubelet["volumePluginDir"]},
        "kube-scheduler": alone,
        "kubelet": client | {"config": node.write("kubelet.json", kubelet), "node-ip": address},
        "kube-proxy": client | proxy | {"bind-address": address},
        "coredns": {"conf": node.write("Corefile", corefile)},
    }
