#!/usr/bin/env bash
# Usage: package_release.sh vVERSION IMAGE DIR. Packs the chart and deploy/ into DIR, both naming the published image.
set -euo pipefail
version=${1:?the tag} image=${2:?the image, without a tag} out=$(mkdir -p "${3:?a folder}" && cd "$3" && pwd)
version=${version#v}
cd "$(dirname "$0")/.."

expect() {
  grep -qxF "$1" "$2" || { echo "The tag is v$version, but $2 lacks the line: $1" >&2; exit 2; }
}
expect "__version__ = \"$version\"" service/latentwatch/__init__.py
expect "version: $version" helm/latentwatch/Chart.yaml
expect "appVersion: $version" helm/latentwatch/Chart.yaml

copy=$(mktemp -d)
trap 'rm -r "$copy"' EXIT
cp -RL helm deploy "$copy"
cd "$copy"
perl -pi -e 'BEGIN { $image = shift } s/^  repository: latentwatch .*/  repository: $image/; s/image: latentwatch:/image: $image:/' \
  "$image" helm/latentwatch/values.yaml deploy/stacks/*.yaml deploy/kustomize/sidecar.yaml
helm package helm/latentwatch --destination "$out" >/dev/null
tar -czf "$out/latentwatch-deploy.tar.gz" deploy/stacks deploy/kustomize deploy/*.*
