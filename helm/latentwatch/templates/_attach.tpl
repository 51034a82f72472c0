{{/*
What a vLLM pod needs. A chart that depends on this one includes these with `.Subcharts.latentwatch` as the context.
*/}}

{{- define "latentwatch.podLabels" -}}
latentwatch/tap: {{ include "latentwatch.name" . }}
{{- if eq .Values.topology "sidecar" }}
latentwatch/monitor: {{ include "latentwatch.name" . }}
{{- end }}
{{- end }}

{{- define "latentwatch.initContainers" -}}
- name: latentwatch-install-tap
  {{- include "latentwatch.image" . | nindent 2 }}
  command: [sh, -c, "timeout 60 latentwatch install-tap /opt/latentwatch-tap || true"]
  resources:
    requests: {cpu: 100m, memory: 256Mi}
    limits: {memory: 256Mi}
  volumeMounts:
    - {name: latentwatch-tap, mountPath: /opt/latentwatch-tap}
{{- if eq .Values.topology "sidecar" }}
# No probes: a sidecar's readiness counts towards the pod's.
- name: latentwatch
  {{- include "latentwatch.image" . | nindent 2 }}
  restartPolicy: Always
  command: [latentwatch, supervise]
  ports:
    - {name: latentwatch, containerPort: 9471}
  env: {{- include "latentwatch.env" (list (include "latentwatch.sidecarEnv" .) .Values.monitor.env) | nindent 4 }}
  resources: {{ toJson .Values.monitor.resources }}
  volumeMounts:
    - {name: latentwatch-run, mountPath: /run/latentwatch}
    {{- if include "latentwatch.sidecarsLearn" . }}
    - {name: latentwatch-state, mountPath: /var/lib/latentwatch}
    {{- end }}
{{- end }}
{{- end }}

{{- define "latentwatch.sidecarEnv" -}}
- name: LATENTWATCH_MEMORY_LIMIT
  valueFrom:
    resourceFieldRef: {resource: limits.memory}
- {name: LATENTWATCH_LISTEN, value: {{ include "latentwatch.target" . | quote }}}
- {name: LATENTWATCH_SOCKET_MODE, value: "666"} # vLLM may run as any user, and only this pod has the volume
- {name: LATENTWATCH_STATE_DIR, value: /run/latentwatch/state}
{{- if include "latentwatch.sidecarsLearn" . }}
# A learner learns only its own pod's model, so Deployments that share the volume need a folder each.
- name: GROUP
  valueFrom:
    fieldRef: {fieldPath: "metadata.annotations['latentwatch/group']"}
- {name: LATENTWATCH_SHARED_DIR, value: /var/lib/latentwatch/$(GROUP)}
{{- end }}
{{ include "latentwatch.monitorEnv" (list . "http://127.0.0.1:8000" "http://$(POD_IP):9471") }}
{{- end }}

{{- define "latentwatch.tapEnv" -}}
- {name: PYTHONPATH, value: /opt/latentwatch-tap}
- {name: LATENTWATCH_TARGET, value: {{ include "latentwatch.target" . | quote }}}
- {name: LATENTWATCH_SAMPLE_RATE, value: {{ toJson .Values.tap.sampleRate | quote }}}
- name: LATENTWATCH_POD
  valueFrom:
    fieldRef: {fieldPath: metadata.name}
{{- with .Values.tap.layers }}
- {name: LATENTWATCH_LAYERS, value: {{ join "," . | quote }}}
{{- end }}
{{- if .Values.tap.keywords }}
- {name: LATENTWATCH_KEYWORDS, value: "true"}
{{- end }}
{{- if eq .Values.topology "shared" }}
{{ include "latentwatch.secretEnv" (list "LATENTWATCH_TOKEN" (include "latentwatch.tokenSecret" .) "token") }}
{{- if .Values.shared.tlsSecret }}
- {name: LATENTWATCH_TARGET_CA, value: /etc/latentwatch/ca.crt}
{{- end }}
{{- end }}
{{- end }}

{{- define "latentwatch.tapMounts" -}}
- {name: latentwatch-tap, mountPath: /opt/latentwatch-tap, readOnly: true}
{{- if eq .Values.topology "sidecar" }}
- {name: latentwatch-run, mountPath: /run/latentwatch}
{{- else if .Values.shared.tlsSecret }}
- {name: latentwatch-ca, mountPath: /etc/latentwatch, readOnly: true}
{{- end }}
{{- end }}

{{- define "latentwatch.volumes" -}}
- {name: latentwatch-tap, emptyDir: {}}
{{- if eq .Values.topology "sidecar" }}
- {name: latentwatch-run, emptyDir: {}}
{{- else if .Values.shared.tlsSecret }}
- name: latentwatch-ca
  secret:
    secretName: {{ quote .Values.shared.tlsSecret }}
    items: [{key: ca.crt, path: ca.crt}]
    optional: true
{{- end }}
{{- if include "latentwatch.sidecarsLearn" . }}
- name: latentwatch-state
  persistentVolumeClaim: {claimName: {{ include "latentwatch.claim" . }}}
{{- end }}
{{- end }}
