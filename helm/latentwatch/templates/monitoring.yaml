{{- define "latentwatch.monitoringMetadata" -}}
{{- $metadata := include "latentwatch.metadata" (list (index . 0) (index . 1)) | fromYaml -}}
{{ toYaml (set $metadata "labels" (merge dict (index . 2 | default dict) $metadata.labels)) }}
{{- end }}

{{- $name := include "latentwatch.name" . }}
{{- if .Values.podMonitor.enabled }}
{{- $targets := dict "" (list (dict "latentwatch/monitor" $name) (dict "port" "latentwatch")) }}
{{- if .Values.vllm.enabled }}
{{- $_ := set $targets "-vllm" (list (dict "latentwatch/tap" $name) (dict "port" "http")) }}
{{- else if (.Values.attached).selector }}
{{- /* By number, since the port may have no name. */}}
{{- $_ := set $targets "-vllm" (list .Values.attached.selector (dict "targetPort" (.Values.attached.port | default 8000 | int))) }}
{{- end }}
{{- range $suffix, $target := $targets }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata: {{- include "latentwatch.monitoringMetadata" (list $ $suffix $.Values.podMonitor.labels) | nindent 2 }}
spec:
  selector:
    matchLabels: {{ first $target | toJson }}
  podMetricsEndpoints:
    - {{ set (last $target) "interval" $.Values.podMonitor.interval | toJson }}
{{- end }}
{{- end }}
{{- with .Values.prometheusRule }}
{{- if .enabled }}
{{- $rules := $.Files.Get "files/alerts.yaml" | fromYaml }}
{{- /* Release 0.1.0's default is a relative path, which no pager can open. */}}
{{- $runbooks := ternary "" (.runbookUrl | default "") (eq (toString .runbookUrl) "docs/runbooks.md") }}
{{- $namespaced := .namespaced }}
{{- range $rules.groups }}
{{- range .rules }}
{{- if $namespaced }}
{{- $series := `\b(?:(?:\w+:)?latentwatch_[\w:]+|vllm:\w+|process_start_time_seconds|ALERTS|up)\b` }}
{{- $matcher := printf "{namespace=%q" $.Release.Namespace }}
{{- $_ := set . "expr" (regexReplaceAll $series .expr (print "${0}" $matcher "}") | replace (print $matcher "}{") (print $matcher ", ")) }}
{{- end }}
{{- if and $runbooks .alert }}
{{- $_ := set .annotations "runbook_url" (printf "%s#%s" $runbooks (lower .alert)) }}
{{- end }}
{{- end }}
{{- end }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {{- include "latentwatch.monitoringMetadata" (list $ "" .labels) | nindent 2 }}
spec: {{- toYaml $rules | nindent 2 }}
{{- end }}
{{- end }}
{{- if (.Values.alertmanagerConfig).enabled }}
---
apiVersion: monitoring.coreos.com/v1alpha1
kind: AlertmanagerConfig
metadata: {{- include "latentwatch.monitoringMetadata" (list . "" .Values.alertmanagerConfig.labels) | nindent 2 }}
spec:
  inhibitRules:
    {{- range (.Files.Get "files/inhibit.yaml" | fromYaml).inhibit_rules }}
    - equal: {{ toJson .equal }}
      {{- range $key, $matchers := dict "sourceMatch" .source_matchers "targetMatch" .target_matchers }}
      {{ $key }}:
        {{- range $matchers }}
        {{- $words := splitList " " . }}
        - {{ dict "name" (first $words) "matchType" (index $words 1) "value" (last $words | trimAll "\"") | toJson }}
        {{- end }}
      {{- end }}
    {{- end }}
{{- end }}
{{- if .Values.dashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata: {{- include "latentwatch.monitoringMetadata" (list . "-dashboard" .Values.dashboard.labels) | nindent 2 }}
data:
  latentwatch.json: {{ .Files.Get "files/dashboard.json" | fromJson | toJson | quote }}
{{- end }}
