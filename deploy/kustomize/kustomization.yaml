# Adds the tap and a sidecar to each Deployment with the label `latentwatch: enabled`. vLLM must be its first container.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources: [claim.yaml, network-policy.yaml]
patches:
  # A merge finds a container by its name, so the first one is called `vllm` for the length of the patch.
  - target: &enabled {kind: Deployment, labelSelector: latentwatch=enabled}
    patch: |
      - {op: move, from: /spec/template/spec/containers/0/name, path: /spec/ownName}
      - {op: add, path: /spec/template/spec/containers/0/name, value: vllm}
  - target: *enabled
    path: sidecar.yaml
  - target: *enabled
    patch: |
      - {op: move, from: /spec/ownName, path: /spec/template/spec/containers/0/name}
      - op: add
        path: /spec/template/spec/containers/0/env/-
        value: {name: PYTHONPATH, value: "$(PYTHONPATH):/opt/latentwatch-tap"}
      - {op: copy, from: /metadata/name, path: /spec/template/metadata/annotations/latentwatch~1group}
