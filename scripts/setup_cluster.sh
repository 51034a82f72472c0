#!/usr/bin/env bash
# Usage: setup_cluster.sh kind|rootless. Puts what that kind of test cluster needs in .tools/cluster, and changes
# nothing else on the machine. A second run does nothing.
set -euo pipefail
cd "$(dirname "$0")/.."
tools=$PWD/.tools/cluster
wanted=$(cksum <scripts/setup_cluster.sh)

from_conda_forge() {
  local conda
  conda=$(command -v micromamba || command -v mamba || command -v conda) ||
    { echo "Installing $* needs micromamba or conda." >&2; exit 2; }
  "$conda" create --quiet --yes --prefix "$tools/conda" --override-channels --channel conda-forge "$@" >/dev/null
}

install_kind() {
  command -v kind >/dev/null || from_conda_forge kubernetes-kind
}

install_rootless() {
  command -v apt-get >/dev/null || { echo "Without Docker, the test cluster needs Debian's packages." >&2; exit 2; }
  local apt=(apt-get -qq -o "Dir::State::Lists=$tools/apt" -o "Dir::Cache::Archives=$tools/apt" -o Dir::Cache::pkgcache=
    -o Dir::Cache::srcpkgcache= -o Debug::NoLocking=1 -o "APT::Sandbox::User=$(id -un)")
  mkdir -p "$tools/apt/partial" "$tools/bin"
  "${apt[@]}" update
  # These, and those of their libraries that the machine lacks.
  "${apt[@]}" install --yes --download-only --reinstall --no-install-recommends \
    buildah debootstrap containerd runc containernetworking-plugins iptables iproute2
  for package in "$tools"/apt/*.deb; do dpkg -x "$package" "$tools"; done
  rm -r "$tools/apt"
  for name in ip{,6}tables{,-save,-restore}; do ln -sf ../usr/sbin/xtables-nft-multi "$tools/bin/$name"; done
  from_conda_forge coredns
}

kind=${1:?kind or rootless}
[ "$(cat "$tools/$kind.done" 2>/dev/null)" = "$wanted" ] && exit
echo "Setting up: the tools of a $kind cluster"
rm -rf "$tools"
mkdir -p "$tools"
"install_$kind"
echo "$wanted" >"$tools/$kind.done"
