{{/*
`helm upgrade --reuse-values` gives these templates an older release's values alone, so each value that release 0.1.0
lacks has its default here too. A test holds the two equal.
*/}}

{{- define "latentwatch.name" -}}
{{- ternary .Release.Name (printf "%s-latentwatch" .Release.Name) (contains "latentwatch" .Release.Name) | trunc 52 | trimSuffix "-" -}}
{{- end }}

{{- define "latentwatch.selector" -}}
app.kubernetes.io/name: latentwatch
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "latentwatch.monitorSelector" -}}
latentwatch/monitor: {{ include "latentwatch.name" . }}
app.kubernetes.io/component: monitor
{{- end }}

{{- define "latentwatch.vllmSelector" -}}
{{ include "latentwatch.selector" . }}
app.kubernetes.io/component: vllm
{{- end }}

{{- define "latentwatch.labels" -}}
{{ include "latentwatch.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/* Takes the root context and a suffix for the name. */}}
{{- define "latentwatch.metadata" -}}
{{- $root := index . 0 -}}
name: {{ include "latentwatch.name" $root }}{{ index . 1 }}
namespace: {{ quote $root.Release.Namespace }}
labels: {{- include "latentwatch.labels" $root | nindent 2 }}
{{- end }}

{{- define "latentwatch.claim" -}}
{{- .Values.storage.existingClaim | default (include "latentwatch.name" .) | quote -}}
{{- end }}

{{- define "latentwatch.tokenSecret" -}}
{{- .Values.shared.tokenSecret | default (include "latentwatch.name" .) | quote -}}
{{- end }}

{{- define "latentwatch.accessSecret" -}}
{{- .Values.monitor.accessSecret | default (print (include "latentwatch.name" .) "-access") -}}
{{- end }}

{{/* Empty where states travel in the clear. */}}
{{- define "latentwatch.tlsSecret" -}}
{{- if and (eq .Values.topology "shared") (ne (toString .Values.shared.tls) "false") -}}
{{- .Values.shared.tlsSecret | default (print (include "latentwatch.name" .) "-tls") -}}
{{- end -}}
{{- end }}

{{- define "latentwatch.target" -}}
{{- if eq .Values.topology "sidecar" -}}
unix:///run/latentwatch/socket
{{- else -}}
{{ include "latentwatch.name" . }}.{{ .Release.Namespace }}.svc:9470
{{- end -}}
{{- end }}

{{/* Not empty when each vLLM pod mounts the claim. */}}
{{- define "latentwatch.sidecarsLearn" -}}
{{- if and (eq .Values.topology "sidecar") (not .Values.baseline.urlSecret) }}yes{{ end -}}
{{- end }}

{{/* The selector and port of the pods that a shared monitor sends canaries to, if it knows of any. */}}
{{- define "latentwatch.engines" -}}
{{- if .Values.vllm.enabled -}}
selector: {{- include "latentwatch.vllmSelector" . | nindent 2 }}
port: 8000
{{- else if (.Values.attached).selector -}}
selector: {{ toJson .Values.attached.selector }}
port: {{ .Values.attached.port | default 8000 }}
{{- end }}
{{- end }}
