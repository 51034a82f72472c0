{{- define "latentwatch.vllmEnv" -}}
# The image has no such user, and so no home or name for it.
- {name: HOME, value: /home/vllm}
- {name: USER, value: vllm}
{{ include "latentwatch.tapEnv" . }}
{{- with .Values.vllm.apiKeySecret }}
- name: VLLM_API_KEY
  valueFrom:
    secretKeyRef: {name: {{ quote . }}, key: key}
{{- end }}
{{- end }}

{{- if .Values.vllm.enabled }}
{{- $vllm := .Values.vllm }}
{{- $exclusive := and (include "latentwatch.sidecarsLearn" .) (eq .Values.storage.accessMode "ReadWriteOnce") }}
{{- if and $exclusive (gt (int $vllm.replicas) 1) }}
{{- fail "storage.accessMode: several vllm.replicas with sidecars need a ReadWriteMany claim (a new one, on an upgrade); or set topology=shared, or baseline.urlSecret" }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "latentwatch.name" . }}-vllm
  labels: {{- include "latentwatch.labels" . | nindent 4 }}
spec:
  replicas: {{ $vllm.replicas }}
  strategy:
    # A second pod could wait for ever for a volume that the first one holds.
    type: {{ if or $exclusive (and $vllm.cacheClaim (le (int $vllm.replicas) 1)) }}Recreate{{ else }}RollingUpdate{{ end }}
  selector:
    matchLabels:
      {{- include "latentwatch.selector" . | nindent 6 }}
      app.kubernetes.io/component: vllm
  template:
    metadata:
      labels:
        {{- include "latentwatch.selector" . | nindent 8 }}
        {{- include "latentwatch.podLabels" . | nindent 8 }}
        app.kubernetes.io/component: vllm
    spec:
      {{- include "latentwatch.pod" . | nindent 6 }}
      {{- with $vllm.runtimeClassName }}
      runtimeClassName: {{ quote . }}
      {{- end }}
      nodeSelector: {{ toJson $vllm.nodeSelector }}
      tolerations: {{ toJson $vllm.tolerations }}
      affinity: {{ toJson $vllm.affinity }}
      initContainers: {{- include "latentwatch.initContainers" . | nindent 8 }}
      containers:
        - name: vllm
          image: {{ quote $vllm.image }}
          securityContext: {{- include "latentwatch.restricted" . | nindent 12 }}
          command: [vllm, serve]
          args:
            {{- range concat (list $vllm.model "--host" "0.0.0.0" "--port" "8000") $vllm.args }}
            - {{ ternary . (toJson .) (kindIs "string" .) | toJson }}
            {{- end }}
          ports:
            - {name: http, containerPort: 8000}
          env: {{- include "latentwatch.env" (list (include "latentwatch.vllmEnv" .) $vllm.env) | nindent 12 }}
          resources: {{ toJson $vllm.resources }}
          startupProbe:
            httpGet: {path: /health, port: http}
            failureThreshold: 360
          readinessProbe:
            httpGet: {path: /health, port: http}
          livenessProbe:
            httpGet: {path: /health, port: http}
            timeoutSeconds: 10
          volumeMounts:
            - {name: home, mountPath: /home/vllm}
            - {name: shm, mountPath: /dev/shm}
            {{- include "latentwatch.tapMounts" . | nindent 12 }}
      volumes:
        - name: home
          {{- with $vllm.cacheClaim }}
          persistentVolumeClaim: {claimName: {{ quote . }}}
          {{- else }}
          emptyDir: {}
          {{- end }}
        - {name: shm, emptyDir: {medium: Memory}}
        {{- include "latentwatch.volumes" . | nindent 8 }}
{{- range $suffix := ternary (list "vllm" "vllm-pods") (list "vllm") (eq .Values.topology "shared") }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ include "latentwatch.name" $ }}-{{ $suffix }}
  labels: {{- include "latentwatch.labels" $ | nindent 4 }}
spec:
  {{- if eq $suffix "vllm-pods" }}
  clusterIP: None # so that the canaries reach each pod
  {{- end }}
  selector:
    {{- include "latentwatch.selector" $ | nindent 4 }}
    app.kubernetes.io/component: vllm
  ports:
    - {name: http, port: 8000, targetPort: http}
{{- end }}
{{- end }}
