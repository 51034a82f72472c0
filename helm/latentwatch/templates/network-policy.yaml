{{- $name := include "latentwatch.name" . }}
{{- if eq .Values.topology "sidecar" }}
{{- $prometheus := dict "namespaceSelector" dict "podSelector" (dict "matchLabels" (dict "app.kubernetes.io/name" "prometheus")) }}
{{- $policy := (.Values.sidecar).networkPolicy | default dict }}
{{- if dig "enabled" true $policy }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "latentwatch.metadata" (list $ "") | nindent 2 }}
spec:
  podSelector:
    matchLabels: {latentwatch/monitor: {{ $name }}}
  policyTypes: [Ingress]
  ingress:
    {{- with dig "scrapers" (list $prometheus) $policy }}
    - ports: [{port: 9471}]
      from: {{ toJson . }}
    {{- end }}
    {{- if dig "openOtherPorts" true $policy }}
    # A policy closes the whole pod, so all but the monitor's port is opened again.
    - ports:
        - {port: {{ ternary 8000 ((.Values.attached).port | default 8000) .Values.vllm.enabled }}} # for a network without ranges
        - {port: 1, endPort: 9470}
        - {port: 9472, endPort: 65535}
        - {protocol: UDP}
        - {protocol: SCTP}
    {{- end }}
{{- end }}
{{- else }}
{{- with .Values.shared.networkPolicy }}
{{- if .enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "latentwatch.metadata" (list $ "") | nindent 2 }}
spec:
  podSelector:
    matchLabels: {latentwatch/monitor: {{ $name }}}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: 9470}, {port: 9471}] # a standby relays both to the leader
      from:
        - podSelector:
            matchLabels: {latentwatch/monitor: {{ $name }}}
    - ports: [{port: 9470}]
      from:
        - podSelector:
            matchLabels: {latentwatch/tap: {{ $name }}}
        {{- with ($.Values.attached).selector }}
        - podSelector:
            matchLabels: {{ toJson . }}
        {{- end }}
        {{- range .taps }}
        - {{ toJson . }}
        {{- end }}
    {{- with .scrapers }}
    - ports: [{port: 9471}]
      from: {{ toJson . }}
    {{- end }}
{{- end }}
{{- end }}
{{- end }}
