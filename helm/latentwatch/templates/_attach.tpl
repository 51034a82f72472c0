{{/*
What a vLLM pod needs. A chart that depends on this one includes these with `.Subcharts.latentwatch` as the context.
*/}}

{{- define "latentwatch.podLabels" -}}
latentwatch/tap: {{ include "latentwatch.name" . }}
{{- if eq .Values.topology "sidecar" }}
latentwatch/monitor: {{ include "latentwatch.name" . }}
{{- end }}
{{- end }}

{{/* Takes the root context, and what follows the command in the shell. */}}
{{- define "latentwatch.installer" -}}
- name: latentwatch-install-tap
  {{- include "latentwatch.image" (list (index . 0) (index . 0).Values.tap) | nindent 2 }}
  command: [sh, -c, "timeout 60 latentwatch install-tap /opt/latentwatch-tap{{ index . 1 }}"]
  resources:
    requests: {cpu: 100m, memory: 256Mi}
    limits: {memory: 256Mi}
  volumeMounts:
    - {name: latentwatch-tap, mountPath: /opt/latentwatch-tap}
{{- end }}

{{- define "latentwatch.initContainers" -}}
{{ include "latentwatch.installer" (list . " || true") }}
{{- if eq .Values.topology "sidecar" }}
# No probes: a sidecar's readiness counts towards the pod's.
- name: latentwatch
  {{- include "latentwatch.image" (list . .Values.monitor) | nindent 2 }}
  restartPolicy: Always
  command: [latentwatch, supervise]
  ports:
    - {name: latentwatch, containerPort: 9471}
  env: {{- include "latentwatch.monitorEnv" . | nindent 4 }}
  resources: {{ toJson .Values.monitor.resources }}
  volumeMounts:
    - {name: latentwatch-run, mountPath: /run/latentwatch}
    - {name: latentwatch-tmp, mountPath: /tmp}
    - {name: latentwatch-access, mountPath: /etc/latentwatch-access, readOnly: true}
    {{- if include "latentwatch.sidecarsLearn" . }}
    - {name: latentwatch-state, mountPath: /var/lib/latentwatch}
    {{- end }}
{{- end }}
{{- end }}

{{/* Kubernetes fills in a PYTHONPATH from earlier in the list or from envFrom. Without one, that names no folder. */}}
{{- define "latentwatch.tapEnv" -}}
- {name: PYTHONPATH, value: "$(PYTHONPATH):/opt/latentwatch-tap"}
{{ include "latentwatch.tapSettings" . }}
{{- end }}

{{- define "latentwatch.tapSettings" -}}
- {name: LATENTWATCH_TARGET, value: {{ include "latentwatch.target" . | quote }}}
- {name: LATENTWATCH_SAMPLE_RATE, value: {{ toJson .Values.tap.sampleRate | quote }}}
- {name: LATENTWATCH_ANSWER_RATE, value: {{ dig "answerRate" 1000 .Values.tap | toJson | quote }}}
- name: LATENTWATCH_POD
  valueFrom:
    fieldRef: {fieldPath: metadata.name}
{{- with .Values.tap.layers }}
- {name: LATENTWATCH_LAYERS, value: {{ join "," . | quote }}}
{{- end }}
{{- if ne (.Values.tap.callers | default "plain") "plain" }}
- {name: LATENTWATCH_CALLERS, value: {{ .Values.tap.callers | quote }}}
{{- end }}
{{- if .Values.tap.keywords }}
- {name: LATENTWATCH_KEYWORDS, value: "true"}
{{- end }}
{{- if eq .Values.topology "shared" }}
- {name: LATENTWATCH_TOKEN_FILE, value: /etc/latentwatch-token/token}
{{- /* For a tap of release 0.1.0, which reads no file. */}}
{{ include "latentwatch.secretEnv" (list "LATENTWATCH_TOKEN" (include "latentwatch.tokenSecret" .) "token") }}
{{- if include "latentwatch.tlsSecret" . }}
- {name: LATENTWATCH_TARGET_CA, value: /etc/latentwatch/ca.crt}
{{- end }}
{{- end }}
{{- end }}

{{- define "latentwatch.tapMounts" -}}
- {name: latentwatch-tap, mountPath: /opt/latentwatch-tap, readOnly: true}
{{- if eq .Values.topology "sidecar" }}
- {name: latentwatch-run, mountPath: /run/latentwatch}
{{- else }}
- {name: latentwatch-token, mountPath: /etc/latentwatch-token, readOnly: true}
{{- if include "latentwatch.tlsSecret" . }}
- {name: latentwatch-ca, mountPath: /etc/latentwatch, readOnly: true}
{{- end }}
{{- end }}
{{- end }}

{{- define "latentwatch.volumes" -}}
- {name: latentwatch-tap, emptyDir: {}}
{{- if eq .Values.topology "sidecar" }}
- {name: latentwatch-run, emptyDir: {}}
- {name: latentwatch-tmp, emptyDir: {}}
- name: latentwatch-access
  secret: {secretName: {{ include "latentwatch.accessSecret" . | quote }}, optional: true}
{{- else }}
- name: latentwatch-token
  secret:
    secretName: {{ include "latentwatch.tokenSecret" . }}
    items: [{key: token, path: token}]
    optional: true
{{- with include "latentwatch.tlsSecret" . }}
- name: latentwatch-ca
  secret:
    secretName: {{ quote . }}
    items: [{key: ca.crt, path: ca.crt}]
    optional: true
{{- end }}
{{- end }}
{{- if include "latentwatch.sidecarsLearn" . }}
- name: latentwatch-state
  persistentVolumeClaim: {claimName: {{ include "latentwatch.claim" . }}}
{{- end }}
{{- end }}
