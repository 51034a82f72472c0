{{/* Takes the root context, a suffix for the name, and data for where the cluster has no such Secret or key yet. */}}
{{- define "latentwatch.keptSecret" -}}
{{- $root := index . 0 -}}
{{- $live := lookup "v1" "Secret" $root.Release.Namespace (print (include "latentwatch.name" $root) (index . 1)) }}
---
apiVersion: v1
kind: Secret
metadata:
  {{- include "latentwatch.metadata" (list $root (index . 1)) | nindent 2 }}
  annotations:
    helm.sh/resource-policy: keep # attached pods and the claim outlive the release, and a new one takes this again
data:
  {{- range $key, $text := index . 2 }}
  {{ $key }}: {{ dig "data" $key (b64enc $text) $live | quote }}
  {{- end }}
{{- end }}

{{- $name := include "latentwatch.name" . }}
{{- if not .Values.monitor.accessSecret }}
{{- $data := dict "read-token" (randAlphaNum 40) "operator-token" (randAlphaNum 40) "state-key" (randAlphaNum 44) }}
{{- include "latentwatch.keptSecret" (list . "-access" $data) }}
{{- end }}
{{- if eq .Values.topology "shared" }}
{{- if not .Values.shared.tokenSecret }}
{{- include "latentwatch.keptSecret" (list . "" (dict "token" (randAlphaNum 40))) }}
{{- end }}
{{- if and (include "latentwatch.tlsSecret" .) (not .Values.shared.tlsSecret) }}
{{- $live := lookup "apps/v1" "Deployment" .Release.Namespace $name }}
{{- if and $live (not .Values.vllm.enabled) (not .Values.shared.tls) (not (contains "LATENTWATCH_TLS_CERT" (toJson $live.spec))) }}
{{- fail "shared.tls: the attached pods send states in the clear, and could not reach a monitor with TLS. Set it to true and then attach them again, or to false to go on as before" }}
{{- end }}
{{- $service := printf "%s.%s" $name .Release.Namespace }}
{{- $ca := genCA (print $name "-ca") 3650 }}
{{- $cert := genSignedCert $name nil (list $name $service (print $service ".svc") (print $service ".svc.cluster.local")) 3650 $ca }}
{{- include "latentwatch.keptSecret" (list . "-tls" (dict "ca.crt" $ca.Cert "tls.crt" $cert.Cert "tls.key" $cert.Key)) }}
{{- end }}
{{- end }}
