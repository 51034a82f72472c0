{{/* What the chart's pods and containers have in common. */}}

{{/* Not empty where the cluster assigns user and group ids, and refuses a pod that names others. */}}
{{- define "latentwatch.assignsIds" -}}
{{- $chosen := toString .Values.openshift -}}
{{- if or (eq $chosen "true") (and (ne $chosen "false") (.Capabilities.APIVersions.Has "security.openshift.io/v1")) }}yes{{ end -}}
{{- end }}

{{- define "latentwatch.restricted" -}}
runAsNonRoot: true
{{- if not (include "latentwatch.assignsIds" .) }}
runAsUser: 65532
runAsGroup: 65532
{{- end }}
allowPrivilegeEscalation: false
capabilities: {drop: [ALL]}
seccompProfile: {type: RuntimeDefault}
{{- end }}

{{/* Takes the root context, and the values `tap` or `monitor`. */}}
{{- define "latentwatch.image" -}}
{{- $root := index . 0 -}}
{{- $own := (index . 1).image | default dict -}}
{{- $common := $root.Values.image -}}
image: {{ printf "%s:%s" (coalesce $own.repository $common.repository) (coalesce $own.tag $common.tag $root.Chart.AppVersion) | quote }}
imagePullPolicy: {{ $common.pullPolicy }}
securityContext:
  {{- include "latentwatch.restricted" $root | nindent 2 }}
  readOnlyRootFilesystem: true
{{- end }}

{{- define "latentwatch.pod" -}}
automountServiceAccountToken: false
enableServiceLinks: false # a Service named vllm would set VLLM_PORT
{{- if not (include "latentwatch.assignsIds" .) }}
securityContext: {fsGroup: 65532, fsGroupChangePolicy: OnRootMismatch}
{{- end }}
imagePullSecrets: {{ toJson .Values.image.pullSecrets }}
{{- end }}

{{/* Takes the values `vllm` or `shared`, and gives those that are fields of a pod. */}}
{{- define "latentwatch.placement" -}}
{{- range $field, $value := pick . "nodeSelector" "tolerations" "affinity" "topologySpreadConstraints" "priorityClassName" "serviceAccountName" "runtimeClassName" }}
{{- if $value }}
{{ $field }}: {{ toJson $value }}
{{- end }}
{{- end }}
{{- end }}

{{/* Takes the values `vllm` or `shared`, and the chart's own labels as YAML, which win. */}}
{{- define "latentwatch.podMetadata" -}}
labels: {{ merge (index . 1 | fromYaml) ((index . 0).podLabels | default dict) | toJson }}
{{- with (index . 0).podAnnotations }}
annotations: {{ toJson . }}
{{- end }}
{{- end }}

{{/* Takes the variable, the Secret and its key. Optional, since a missing Secret must not keep vLLM from starting. */}}
{{- define "latentwatch.secretEnv" -}}
- name: {{ index . 0 }}
  valueFrom:
    secretKeyRef: {name: {{ index . 1 | trimAll "\"" | quote }}, key: {{ index . 2 }}, optional: true}
{{- end }}

{{/* Takes variables as YAML, and a list of others that replace those of the same name. X replaces X_FILE too. */}}
{{- define "latentwatch.env" -}}
{{- $replaced := dict -}}
{{- range index . 1 }}{{ $_ := set $replaced .name true }}{{ $_ = set $replaced (print .name "_FILE") true }}{{ end -}}
{{- $kept := list -}}
{{- range index . 0 | fromYamlArray }}{{ if not (hasKey $replaced .name) }}{{ $kept = append $kept . }}{{ end }}{{ end -}}
{{ concat $kept (index . 1) | toYaml }}
{{- end }}
