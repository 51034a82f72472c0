# Made from the chart by `make generated`.
# ../attach.sh applies it. Change `name: vllm` to your container's name.
spec:
  template:
    metadata:
      labels: {latentwatch/tap: latentwatch}
    spec:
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
      - name: vllm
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
        volumeMounts:
        - {name: latentwatch-tap, mountPath: /opt/latentwatch-tap, readOnly: true}
        - {name: latentwatch-token, mountPath: /etc/latentwatch-token, readOnly: true}
        - {name: latentwatch-ca, mountPath: /etc/latentwatch, readOnly: true}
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
