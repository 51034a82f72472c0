{{- if eq .Values.topology "shared" }}
{{- $name := include "latentwatch.name" . }}
{{- if not .Values.shared.tokenSecret }}
apiVersion: v1
kind: Secret
metadata:
  {{- include "latentwatch.metadata" (list . "") | nindent 2 }}
  annotations:
    helm.sh/resource-policy: keep # attached pods outlive the release, and a new one takes this token again
data:
  token: {{ lookup "v1" "Secret" .Release.Namespace $name | dig "data" "token" (randAlphaNum 40 | b64enc) | quote }}
{{- end }}
{{- with .Values.shared.networkPolicy }}
{{- if .enabled }}
---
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
