#!/usr/bin/env bash
# Usage: drain-old-pods.sh [KUBECTL-FLAGS] DEPLOYMENT. Replaces release 0.1.0's vLLM pods without failing a request.
#
# Those pods stop at once when they are told to, so each is first taken out of its Service. CHANGELOG.md has the
# steps around this. It is safe to interrupt, and to run again.
set -euo pipefail
[ $# -gt 0 ] || { echo "Usage: $0 [KUBECTL-FLAGS] DEPLOYMENT" >&2; exit 2; }
deployment=${!#}
kubectl=(kubectl "${@:1:$#-1}")
ours="latentwatch/tap=${deployment%-vllm},app.kubernetes.io/component in (vllm, draining)"
drains='(index .spec.template.spec.containers 0).lifecycle'

show() { "${kubectl[@]}" get deployment "$deployment" --output "go-template=$1"; }
list() {
  "${kubectl[@]}" get "$1" --selector "$ours" --output "go-template={{range .items}}{{if $2}}{{.metadata.name}} {{end}}{{end}}"
}

upgraded=$(show "{{if $drains}}yes{{end}}")
[ "$upgraded" ] || { echo "$deployment is still that of release 0.1.0: run helm upgrade first." >&2; exit 2; }

# Without their ReplicaSet the old pods go on serving, and the rollout no longer stops them.
for name in $(list replicasets "not $drains"); do "${kubectl[@]}" delete replicaset "$name" --cascade=orphan; done

pods=$(list pods "not .metadata.ownerReferences")
left=$(wc -w <<<"$pods")
for pod in $pods; do
  while true; do
    lacking=$(show '{{.spec.replicas}} - {{or .status.availableReplicas 0}}')
    ((lacking <= left)) && break
    sleep 5
  done
  "${kubectl[@]}" label pod "$pod" --overwrite app.kubernetes.io/component=draining
  sleep "${DRAIN_SECONDS:-60}"
  "${kubectl[@]}" delete pod "$pod"
  left=$((left - 1))
  echo "Waiting for the pod that replaces it."
done
"${kubectl[@]}" rollout status deployment "$deployment"
