{{/* Parts of the chart's own vLLM Deployment. */}}

{{- define "latentwatch.vllmEnv" -}}
# The image has no such user, and so no home or name for it.
- {name: HOME, value: /home/vllm}
- {name: USER, value: vllm}
- name: POD_IPS
  valueFrom:
    fieldRef: {fieldPath: status.podIPs}
{{ include "latentwatch.tapSettings" . }}
{{- with .Values.vllm.apiKeySecret }}
- name: VLLM_API_KEY
  valueFrom:
    secretKeyRef: {name: {{ quote . }}, key: key}
{{- end }}
{{- end }}

{{/* A default in values.yaml would be merged in, and could then exceed a user's limit. */}}
{{- define "latentwatch.vllmResources" -}}
{{- $resources := deepCopy .Values.vllm.resources -}}
{{- range $name, $amount := dict "cpu" "1" "memory" "4Gi" -}}
{{- if not (hasKey ($resources.limits | default dict) $name) -}}
{{- $resources = merge $resources (dict "requests" (dict $name $amount)) -}}
{{- end -}}
{{- end -}}
{{ toJson $resources }}
{{- end }}

{{/*
Takes the value vllm.replicas as JSON, and the Deployment as it runs. Gives the count to apply, or nothing.

A count that an autoscaler or `kubectl scale` set stays until the value changes. Applied on the server, it stays by
being left out; but leaving out a field that Helm still owns, or that it patches from the client, resets it to 1.
*/}}
{{- define "latentwatch.vllmReplicas" -}}
{{- $asked := index . 0 -}}
{{- $live := index . 1 -}}
{{- $scaled := false -}}
{{- $applied := false -}}
{{- range dig "metadata" "managedFields" list $live -}}
{{- $scaled = or $scaled (eq (.subresource | default "") "scale") -}}
{{- $applied = or $applied (and (eq .manager "helm") (eq .operation "Apply")) -}}
{{- end -}}
{{- $unchanged := eq $asked (dig "metadata" "annotations" "latentwatch/replicas" $asked $live) -}}
{{- if and (ne $asked "null") (not (and $scaled $unchanged)) -}}
{{ $asked }}
{{- else if and $live (not (and $scaled $applied)) -}}
{{ $live.spec.replicas }}
{{- end -}}
{{- end }}

{{/* Refuses an upgrade that would replace a serving pod with one that waits for ever for a claim or a Secret. */}}
{{- define "latentwatch.requireNamed" -}}
{{- $named := list (list "vllm.cacheClaim" "PersistentVolumeClaim" .Values.vllm.cacheClaim) (list "vllm.apiKeySecret" "Secret" .Values.vllm.apiKeySecret) -}}
{{- if include "latentwatch.sidecarsLearn" . -}}
{{- $named = append $named (list "storage.existingClaim" "PersistentVolumeClaim" .Values.storage.existingClaim) -}}
{{- end -}}
{{- range $named -}}
{{- if and (last .) (not (lookup "v1" (index . 1) $.Release.Namespace (last .))) -}}
{{- fail (printf "%s: there is no %s %s, so vLLM's new pods could not start" (first .) (index . 1) (last .)) -}}
{{- end -}}
{{- end -}}
{{- end }}
