{{- $name := include "latentwatch.name" . }}
{{- $labels := include "latentwatch.labels" . | fromYaml }}
{{- if .Values.podMonitor.enabled }}
{{- $targets := dict "monitor" "latentwatch" }}
{{- if .Values.vllm.enabled }}
{{- $_ := set $targets "tap" "http" }}
{{- end }}
{{- range $role, $port := $targets }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ $name }}{{ if eq $role "tap" }}-vllm{{ end }}
  labels: {{ merge dict $.Values.podMonitor.labels $labels | toJson }}
spec:
  selector:
    matchLabels: {latentwatch/{{ $role }}: {{ $name }}}
  podMetricsEndpoints:
    - {port: {{ $port }}, interval: {{ $.Values.podMonitor.interval }}}
{{- end }}
{{- end }}
{{- if .Values.prometheusRule.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ $name }}
  labels: {{ merge dict .Values.prometheusRule.labels $labels | toJson }}
spec:
  {{- .Files.Get "files/alerts.yaml" | replace "docs/runbooks.md#" (print .Values.prometheusRule.runbookUrl "#") | nindent 2 }}
{{- end }}
{{- if .Values.dashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}-dashboard
  labels: {{ merge dict .Values.dashboard.labels $labels | toJson }}
data:
  latentwatch.json: {{ .Files.Get "files/dashboard.json" | fromJson | toJson | quote }}
{{- end }}
