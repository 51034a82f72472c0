# List this after the component above it. OpenShift assigns user ids, and refuses a pod that names another.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target: {kind: Deployment, labelSelector: latentwatch=enabled}
    patch: |
      apiVersion: apps/v1
      kind: Deployment
      metadata: {name: any}
      spec:
        template:
          spec:
            initContainers:
              - {name: latentwatch-install-tap, securityContext: {runAsUser: null, runAsGroup: null}}
              - {name: latentwatch, securityContext: {runAsUser: null, runAsGroup: null}}
