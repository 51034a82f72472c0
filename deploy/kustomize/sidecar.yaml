# Made from the chart by `make generated`.
# kustomization.yaml applies it.
apiVersion: apps/v1
kind: Deployment
metadata: {name: any}
spec:
  template:
    metadata:
      labels: {latentwatch/monitor: latentwatch, latentwatch/tap: latentwatch}
      annotations: {latentwatch/group: its name}
    spec:
      initContainers:
      - name: latentwatch-install-tap
        image: latentwatch:0.2.0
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
      - name: latentwatch
        image: latentwatch:0.2.0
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
        restartPolicy: Always
        command: [latentwatch, supervise]
        ports:
        - {name: latentwatch, containerPort: 9471}
        env:
        - name: POD_NAME
          valueFrom:
            fieldRef: {fieldPath: metadata.name}
        - name: POD_IP
          valueFrom:
            fieldRef: {fieldPath: status.podIP}
        - name: LATENTWATCH_MEMORY_LIMIT
          valueFrom:
            resourceFieldRef: {resource: limits.memory}
        - {name: LATENTWATCH_HTTP, value: ':9471'}
        - {name: LATENTWATCH_SECRETS_DIR, value: /etc/latentwatch-access}
        - {name: LATENTWATCH_EXTERNAL_URL, value: 'http://$(POD_IP):9471'}
        - {name: LATENTWATCH_ALERT_AFTER, value: '300'}
        - {name: LATENTWATCH_FALSE_NOTICES_PER_DAY, value: '1'}
        - {name: LATENTWATCH_CANARY_URL, value: 'http://127.0.0.1:8000'}
        - {name: LATENTWATCH_BUILD_SIGNATURES, value: 'true'}
        - {name: LATENTWATCH_SIGNATURE_RATE, value: '2'}
        - {name: LATENTWATCH_LISTEN, value: 'unix:///run/latentwatch/socket'}
        - {name: LATENTWATCH_FIND_VLLM, value: 'true'}
        - {name: LATENTWATCH_SOCKET_MODE, value: '666'}
        - {name: LATENTWATCH_STATE_DIR, value: /run/latentwatch/state}
        - name: GROUP
          valueFrom:
            fieldRef: {fieldPath: 'metadata.annotations[''latentwatch/group'']'}
        - {name: LATENTWATCH_SHARED_DIR, value: /var/lib/latentwatch/$(GROUP)}
        resources:
          limits: {memory: 2Gi}
          requests: {cpu: 200m, memory: 2Gi}
        volumeMounts:
        - {name: latentwatch-run, mountPath: /run/latentwatch}
        - {name: latentwatch-tmp, mountPath: /tmp}
        - {name: latentwatch-access, mountPath: /etc/latentwatch-access, readOnly: true}
        - {name: latentwatch-state, mountPath: /var/lib/latentwatch}
      containers:
      - name: vllm
        env:
        - {name: LATENTWATCH_TARGET, value: 'unix:///run/latentwatch/socket'}
        - {name: LATENTWATCH_SAMPLE_RATE, value: '10'}
        - {name: LATENTWATCH_ANSWER_RATE, value: '1000'}
        - name: LATENTWATCH_POD
          valueFrom:
            fieldRef: {fieldPath: metadata.name}
        volumeMounts:
        - {name: latentwatch-tap, mountPath: /opt/latentwatch-tap, readOnly: true}
        - {name: latentwatch-run, mountPath: /run/latentwatch}
      volumes:
      - name: latentwatch-tap
        emptyDir: {}
      - name: latentwatch-run
        emptyDir: {}
      - name: latentwatch-tmp
        emptyDir: {}
      - name: latentwatch-access
        secret: {secretName: latentwatch-access, optional: true}
      - name: latentwatch-state
        persistentVolumeClaim: {claimName: latentwatch}
