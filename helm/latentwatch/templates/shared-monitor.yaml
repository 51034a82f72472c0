{{- define "latentwatch.sharedEnv" -}}
- name: LATENTWATCH_MEMORY_LIMIT
  valueFrom:
    resourceFieldRef: {resource: limits.memory}
- {name: LATENTWATCH_LISTEN, value: "0.0.0.0:9470"}
- {name: LATENTWATCH_STATE_DIR, value: /var/lib/latentwatch}
- name: LATENTWATCH_TOKEN
  valueFrom:
    secretKeyRef: {name: {{ include "latentwatch.tokenSecret" . }}, key: token}
{{- if .Values.shared.tlsSecret }}
- {name: LATENTWATCH_TLS_CERT, value: /etc/latentwatch/tls.crt}
- {name: LATENTWATCH_TLS_KEY, value: /etc/latentwatch/tls.key}
# For commands run in this container.
- {name: LATENTWATCH_TARGET, value: {{ include "latentwatch.target" . | quote }}}
- {name: LATENTWATCH_TARGET_CA, value: /etc/latentwatch/ca.crt}
{{- end }}
{{- $pods := printf "http://%s-vllm-pods.%s.svc:8000" (include "latentwatch.name" .) .Release.Namespace }}
{{- $page := printf "http://%s.%s.svc:9471" (include "latentwatch.name" .) .Release.Namespace }}
{{ include "latentwatch.monitorEnv" (list . (ternary $pods "" .Values.vllm.enabled) $page) }}
{{- end }}

{{- if eq .Values.topology "shared" }}
{{- $name := include "latentwatch.name" . }}
{{- $tls := .Values.shared.tlsSecret }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
  labels: {{- include "latentwatch.labels" . | nindent 4 }}
spec:
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels:
      latentwatch/monitor: {{ $name }}
      app.kubernetes.io/component: monitor
  template:
    metadata:
      labels:
        {{- include "latentwatch.selector" . | nindent 8 }}
        latentwatch/monitor: {{ $name }}
        app.kubernetes.io/component: monitor
    spec:
      {{- include "latentwatch.pod" . | nindent 6 }}
      containers:
        - name: latentwatch
          {{- include "latentwatch.image" . | nindent 10 }}
          command: [latentwatch, serve]
          ports:
            - {name: grpc, containerPort: 9470}
            - {name: latentwatch, containerPort: 9471}
          env: {{- include "latentwatch.env" (list (include "latentwatch.sharedEnv" .) .Values.monitor.env) | nindent 12 }}
          resources: {{ toJson .Values.monitor.resources }}
          readinessProbe:
            httpGet: {path: /readyz, port: latentwatch}
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: latentwatch}
            timeoutSeconds: 5
            failureThreshold: 12
          volumeMounts:
            - {name: state, mountPath: /var/lib/latentwatch}
            {{- if $tls }}
            - {name: tls, mountPath: /etc/latentwatch, readOnly: true}
            {{- end }}
      volumes:
        - name: state
          persistentVolumeClaim: {claimName: {{ include "latentwatch.claim" . }}}
        {{- if $tls }}
        - {name: tls, secret: {secretName: {{ quote $tls }}}}
        {{- end }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  labels: {{- include "latentwatch.labels" . | nindent 4 }}
spec:
  selector:
    latentwatch/monitor: {{ $name }}
    app.kubernetes.io/component: monitor
  ports:
    - {name: grpc, port: 9470, targetPort: grpc}
    - {name: http, port: 9471, targetPort: latentwatch}
{{- end }}
