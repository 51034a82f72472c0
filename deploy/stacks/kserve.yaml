# Made from the chart by `make generated`.
# For KServe. Add labels and template to your own LLMInferenceService.
apiVersion: serving.kserve.io/v1alpha2
kind: LLMInferenceService
metadata: {name: model}
spec:
  model: {uri: 'hf://HuggingFaceTB/SmolLM2-135M-Instruct', name: model}
  labels: {latentwatch/tap: latentwatch}
  template:
    initContainers:
    - name: latentwatch-install-tap
      image: latentwatch:0.1.0
      imagePullPolicy: IfNotPresent
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        allowPrivilegeEscalation: false
        capabilities:
          drop: [ALL]
        seccompProfile: {type: RuntimeDefault}
        readOnlyRootFilesystem: true
      command: [sh, -c, timeout 60 latentwatch install-tap /opt/latentwatch-tap || true]
      resources:
        requests: {cpu: 100m, memory: 256Mi}
        limits: {memory: 256Mi}
      volumeMounts:
      - {name: latentwatch-tap, mountPath: /opt/latentwatch-tap}
    containers:
    - name: main
      env:
      - {name: PYTHONPATH, value: /opt/latentwatch-tap}
      - {name: LATENTWATCH_TARGET, value: 'latentwatch:9470'}
      - {name: LATENTWATCH_SAMPLE_RATE, value: '10'}
      - name: LATENTWATCH_POD
        valueFrom:
          fieldRef: {fieldPath: metadata.name}
      - name: LATENTWATCH_TOKEN
        valueFrom:
          secretKeyRef: {key: token, name: latentwatch, optional: true}
      volumeMounts:
      - {name: latentwatch-tap, mountPath: /opt/latentwatch-tap, readOnly: true}
    volumes:
    - name: latentwatch-tap
      emptyDir: {}
