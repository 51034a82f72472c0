{{- define "latentwatch.name" -}}
{{- ternary .Release.Name (printf "%s-latentwatch" .Release.Name) (contains "latentwatch" .Release.Name) | trunc 52 | trimSuffix "-" -}}
{{- end }}

{{- define "latentwatch.selector" -}}
app.kubernetes.io/name: latentwatch
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "latentwatch.labels" -}}
{{ include "latentwatch.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "latentwatch.claim" -}}
{{- .Values.storage.existingClaim | default (include "latentwatch.name" .) | quote -}}
{{- end }}

{{- define "latentwatch.tokenSecret" -}}
{{- .Values.shared.tokenSecret | default (include "latentwatch.name" .) | quote -}}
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
