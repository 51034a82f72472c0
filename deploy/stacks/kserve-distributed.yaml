# Made from the chart by `make generated`.
# For KServe with prefill pods or workers. Add to each of those that you have; every worker needs the tap.
# On OpenShift, leave out runAsUser.
apiVersion: serving.kserve.io/v1alpha2
kind: LLMInferenceService
metadata: {name: model}
spec:
  model: {uri: 'hf://HuggingFaceTB/SmolLM2-135M-Instruct', name: model}
  labels: {latentwatch/tap: latentwatch}
  template:
    initContainers:
    - name: latentwatch-install-tap
      image: latentwatch:0.2.0
      imagePullPolicy: IfNotPresent
      securityContext:
        runAsNonRoot: true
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
      - {name: LATENTWATCH_ROLE, value: decode}
      - {name: USER, value: vllm}
      volumeMounts:
      - {name: latentwatch-tap, mountPath: /opt/latentwatch-tap, readOnly: true}
      - {name: latentwatch-token, mountPath: /etc/latentwatch-token, readOnly: true}
      - {name: latentwatch-ca, mountPath: /etc/latentwatch, readOnly: true}
      image: vllm/vllm-openai:v0.36.0
      securityContext: {runAsUser: 65532}
    volumes:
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
  worker:
    initContainers:
    - name: latentwatch-install-tap
      image: latentwatch:0.2.0
      imagePullPolicy: IfNotPresent
      securityContext:
        runAsNonRoot: true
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
      - {name: LATENTWATCH_ROLE, value: decode}
      - {name: USER, value: vllm}
      volumeMounts:
      - {name: latentwatch-tap, mountPath: /opt/latentwatch-tap, readOnly: true}
      - {name: latentwatch-token, mountPath: /etc/latentwatch-token, readOnly: true}
      - {name: latentwatch-ca, mountPath: /etc/latentwatch, readOnly: true}
      image: vllm/vllm-openai:v0.36.0
      securityContext: {runAsUser: 65532}
    volumes:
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
  parallelism: {data: 2, dataLocal: 1}
  prefill:
    labels: {latentwatch/tap: latentwatch}
    template:
      initContainers:
      - name: latentwatch-install-tap
        image: latentwatch:0.2.0
        imagePullPolicy: IfNotPresent
        securityContext:
          runAsNonRoot: true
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
        - {name: LATENTWATCH_ROLE, value: prefill}
        - {name: USER, value: vllm}
        volumeMounts:
        - {name: latentwatch-tap, mountPath: /opt/latentwatch-tap, readOnly: true}
        - {name: latentwatch-token, mountPath: /etc/latentwatch-token, readOnly: true}
        - {name: latentwatch-ca, mountPath: /etc/latentwatch, readOnly: true}
        image: vllm/vllm-openai:v0.36.0
        securityContext: {runAsUser: 65532}
      volumes:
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
    worker:
      initContainers:
      - name: latentwatch-install-tap
        image: latentwatch:0.2.0
        imagePullPolicy: IfNotPresent
        securityContext:
          runAsNonRoot: true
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
        - {name: LATENTWATCH_ROLE, value: prefill}
        - {name: USER, value: vllm}
        volumeMounts:
        - {name: latentwatch-tap, mountPath: /opt/latentwatch-tap, readOnly: true}
        - {name: latentwatch-token, mountPath: /etc/latentwatch-token, readOnly: true}
        - {name: latentwatch-ca, mountPath: /etc/latentwatch, readOnly: true}
        image: vllm/vllm-openai:v0.36.0
        securityContext: {runAsUser: 65532}
      volumes:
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
    parallelism: {data: 2, dataLocal: 1}
