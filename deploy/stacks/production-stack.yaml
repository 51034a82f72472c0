# Made from the chart by `make generated`.
# Values for vllm-stack. Take the strategy, and add the keys from podLabels on to your own modelSpec.
servingEngineSpec:
  strategy:
    type: RollingUpdate
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  modelSpec:
  - name: model
    repository: vllm/vllm-openai
    tag: v0.36.0
    modelURL: HuggingFaceTB/SmolLM2-135M-Instruct
    replicaCount: 2
    requestCPU: 4
    requestMemory: 16Gi
    requestGPU: 1
    podLabels: {latentwatch/tap: latentwatch}
    initContainer:
      name: latentwatch-install-tap
      image: latentwatch:0.2.0
      command: [sh, -c, timeout 60 latentwatch install-tap /opt/latentwatch-tap || true]
      resources:
        requests: {cpu: 100m, memory: 256Mi}
        limits: {memory: 256Mi}
      extraVolumeMounts:
      - {name: latentwatch-tap, mountPath: /opt/latentwatch-tap}
    env:
    - {name: PYTHONPATH, value: '$(PYTHONPATH):/opt/latentwatch-tap'}
    - {name: LATENTWATCH_TARGET, value: 'latentwatch:9470'}
    - {name: LATENTWATCH_SAMPLE_RATE, value: '10'}
    - {name: LATENTWATCH_ANSWER_RATE, value: '1000'}
    - name: LATENTWATCH_POD
      valueFrom:
        fieldRef: {fieldPath: metadata.name}
    - {name: LATENTWATCH_TOKEN_FILE, value: /etc/latentwatch-token/token}
    - name: LATENTWATCH_TOKEN
      valueFrom:
        secretKeyRef: {key: token, name: latentwatch, optional: true}
    - {name: LATENTWATCH_TARGET_CA, value: /etc/latentwatch/ca.crt}
    extraVolumeMounts:
    - {name: latentwatch-tap, mountPath: /opt/latentwatch-tap, readOnly: true}
    - {name: latentwatch-token, mountPath: /etc/latentwatch-token, readOnly: true}
    - {name: latentwatch-ca, mountPath: /etc/latentwatch, readOnly: true}
    extraVolumes:
    - name: latentwatch-tap
      emptyDir: {}
    - name: latentwatch-token
      secret:
        secretName: latentwatch
        items:
        - {key: token, path: token}
        optional: true
    - name: latentwatch-ca
      secret:
        secretName: latentwatch-tls
        items:
        - {key: ca.crt, path: ca.crt}
        optional: true
