#!/usr/bin/env bash
# Usage: attach.sh [KUBECTL-FLAGS] DEPLOYMENT IMAGE. Adds the tap to a running vLLM, whose container is called `vllm`.
#
# A variable in a pod's spec hides the image's, so the container is asked for the PYTHONPATH that it really has.
set -euo pipefail
[ $# -gt 1 ] || { echo "Usage: $0 [KUBECTL-FLAGS] DEPLOYMENT IMAGE" >&2; exit 2; }
deployment=${*: -2:1} image=${!#}
kubectl=(kubectl "${@:1:$#-2}")

path=$("${kubectl[@]}" exec "deployment/$deployment" --container vllm -- sh -c 'echo "${PYTHONPATH-}"')
case ":$path:" in *:/opt/latentwatch-tap:*) ;; *) path=${path:+$path:}/opt/latentwatch-tap ;; esac
quote="'"
patch=$(sed "s|image: .*:|image: $image:|" "$(dirname "$0")/stacks/deployment.yaml")
patch=${patch/"'\$(PYTHONPATH):/opt/latentwatch-tap'"/"'${path//$quote/$quote$quote}'"}
"${kubectl[@]}" patch deployment "$deployment" --patch "$patch"
