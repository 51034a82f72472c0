#!/usr/bin/env bash
# Usage: package_release.sh vVERSION IMAGE RUNBOOKS DIR. Packs the chart and deploy/ into DIR, naming the published
# image and the URL of the runbooks.
set -euo pipefail
version=${1:?the tag}
export IMAGE=${2:?the image, without a tag} RUNBOOKS=${3:?the URL of docs/runbooks.md}
out=$(mkdir -p "${4:?a folder}" && cd "$4" && pwd)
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
perl -pi -e 's/^(  repository:) latentwatch .*/$1 $ENV{IMAGE}/; s/^(  runbookUrl:) .*/$1 $ENV{RUNBOOKS}/' \
  helm/latentwatch/values.yaml
perl -pi -e 's/image: latentwatch:/image: $ENV{IMAGE}:/' deploy/stacks/*.yaml deploy/kustomize/sidecar.yaml
helm package helm/latentwatch --destination "$out" >/dev/null
tar -czf "$out/latentwatch-deploy.tar.gz" deploy/stacks deploy/kustomize deploy/*.*
