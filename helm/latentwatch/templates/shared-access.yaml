{{- if eq .Values.topology "shared" }}
{{- $name := include "latentwatch.name" . }}
{{- if not .Values.shared.tokenSecret }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}
  labels: {{- include "latentwatch.labels" . | nindent 4 }}
data:
  token: {{ lookup "v1" "Secret" .Release.Namespace $name | dig "data" "token" (randAlphaNum 40 | b64enc) | quote }}
{{- end }}
{{- with .Values.shared.networkPolicy }}
{{- if .enabled }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ $name }}
  labels: {{- include "latentwatch.labels" $ | nindent 4 }}
spec:
  podSelector:
    matchLabels: {latentwatch/monitor: {{ $name }}}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: 9470}]
      from:
        - podSelector:
            matchLabels: {latentwatch/tap: {{ $name }}}
        - podSelector:
            matchLabels: {latentwatch/monitor: {{ $name }}}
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
