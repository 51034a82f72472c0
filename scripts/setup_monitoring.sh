#!/usr/bin/env bash
# Puts Prometheus 3 in .tools/prometheus3, and Grafana's library in tests/grafana/node_modules.
set -uo pipefail
cd "$(dirname "$0")/.." || exit

# Only Debian's unstable suite has Prometheus 3. It is unpacked with package lists of its own, and installs nothing.
unpack_prometheus_3() {
  local work=$PWD/.tools/sid keyring=/usr/share/keyrings/debian-archive-keyring.gpg mirror
  # shellcheck disable=SC2016
  mirror=$(apt-get indextargets --no-release-info --format '$(REPO_URI)' | grep -m1 '/debian/$') || return
  mkdir -p "$work/lists/partial" "$work/none"
  echo "deb [signed-by=$keyring] $mirror sid main" >"$work/sources.list"
  local apt=(apt-get -qq -o "Dir::State::Lists=$work/lists" -o "Dir::Etc::SourceList=$work/sources.list"
    -o "Dir::Etc::SourceParts=$work/none" -o Dir::Cache::pkgcache= -o Dir::Cache::srcpkgcache= -o Acquire::Languages=none
    -o Debug::NoLocking=1 -o "APT::Sandbox::User=$(id -un)")
  "${apt[@]}" update && (cd "$work" && "${apt[@]}" download prometheus/sid promtool/sid) || return
  for package in "$work"/*.deb; do dpkg -x "$package" "$work/root" || return; done
  mkdir -p .tools/prometheus3/bin
  mv "$work"/root/usr/bin/{prometheus,promtool} .tools/prometheus3/bin
  rm -r "$work"
}

[ -x .tools/prometheus3/bin/promtool ] || { command -v apt-get >/dev/null && unpack_prometheus_3; } ||
  echo "Prometheus 3 is not in .tools/prometheus3/bin and could not be unpacked: the tests that need it are left out."
cmp -s tests/grafana/package-lock.json tests/grafana/node_modules/.installed || {
  npm ci --silent --ignore-scripts --prefix tests/grafana &&
    cp tests/grafana/package-lock.json tests/grafana/node_modules/.installed
} || echo "Without npm, Grafana's library is not installed: the tests that need it are left out."
