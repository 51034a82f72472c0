{{/* What the containers of both topologies have in common. */}}

{{- define "latentwatch.restricted" -}}
runAsNonRoot: true
runAsUser: 65532
runAsGroup: 65532
allowPrivilegeEscalation: false
capabilities: {drop: [ALL]}
seccompProfile: {type: RuntimeDefault}
{{- end }}

{{- define "latentwatch.image" -}}
image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
securityContext:
  {{- include "latentwatch.restricted" . | nindent 2 }}
  readOnlyRootFilesystem: true
{{- end }}

{{- define "latentwatch.pod" -}}
automountServiceAccountToken: false
enableServiceLinks: false # a Service named vllm would set VLLM_PORT
securityContext: {fsGroup: 65532, fsGroupChangePolicy: OnRootMismatch}
imagePullSecrets: {{ toJson .Values.image.pullSecrets }}
{{- end }}

{{/* Takes the variable, the Secret and its key. Optional, since a missing Secret must not keep vLLM from starting. */}}
{{- define "latentwatch.secretEnv" -}}
- name: {{ index . 0 }}
  valueFrom:
    secretKeyRef: {name: {{ index . 1 | trimAll "\"" | quote }}, key: {{ index . 2 }}, optional: true}
{{- end }}

{{/* Takes the root context, and the URLs for canaries and of the page, for where the values name none. */}}
{{- define "latentwatch.monitorEnv" -}}
{{- $values := (index . 0).Values -}}
{{- $monitor := $values.monitor -}}
- {name: LATENTWATCH_HTTP, value: "0.0.0.0:9471"}
- {name: LATENTWATCH_LEARN_FOR, value: {{ toJson $monitor.learnFor | quote }}}
- {name: LATENTWATCH_LEARN_REQUESTS, value: {{ toJson $monitor.learnRequests | quote }}}
- {name: LATENTWATCH_ALERT_AFTER, value: {{ toJson $monitor.alertAfter | quote }}}
- {name: LATENTWATCH_FALSE_NOTICES_PER_DAY, value: {{ toJson $monitor.falseNoticesPerDay | quote }}}
{{- $canaries := join "," $monitor.canaries.urls | default (index . 1) }}
{{- if and $monitor.canaries.enabled $canaries }}
- {name: LATENTWATCH_CANARY_URL, value: {{ quote $canaries }}}
{{- end }}
{{- /* `helm upgrade --reuse-values` from release 0.1.0 has no monitor.signatures. */}}
{{- with $monitor.signatures }}
- {name: LATENTWATCH_BUILD_SIGNATURES, value: {{ ne .enabled false | quote }}}
- {name: LATENTWATCH_SIGNATURE_RATE, value: {{ .rate | default 2 | toJson | quote }}}
{{- end }}
- name: POD_NAME
  valueFrom:
    fieldRef: {fieldPath: metadata.name}
- name: POD_IP
  valueFrom:
    fieldRef: {fieldPath: status.podIP}
- {name: LATENTWATCH_EXTERNAL_URL, value: {{ $monitor.externalUrl | default (index . 2) | quote }}}
{{- with $values.vllm.apiKeySecret }}
{{ include "latentwatch.secretEnv" (list "LATENTWATCH_CANARY_API_KEY" . "key") }}
{{- end }}
{{- with $values.baseline.urlSecret }}
- {name: LATENTWATCH_WAIT_FOR_BASELINE, value: "true"}
{{ include "latentwatch.secretEnv" (list "LATENTWATCH_BASELINE" . "url") }}
{{- end }}
{{- with $values.baseline.publishSecret }}
{{- if $values.baseline.urlSecret }}
{{- fail "baseline.publishSecret: a release with baseline.urlSecret learns nothing that it could publish" }}
{{- end }}
{{ include "latentwatch.secretEnv" (list "LATENTWATCH_PUBLISH" . "url") }}
{{- end }}
{{- end }}

{{/* Takes variables as YAML, and a list of others that replace those of the same name. */}}
{{- define "latentwatch.env" -}}
{{- $replaced := dict -}}
{{- range index . 1 }}{{ $_ := set $replaced .name true }}{{ end -}}
{{- $kept := list -}}
{{- range index . 0 | fromYamlArray }}{{ if not (hasKey $replaced .name) }}{{ $kept = append $kept . }}{{ end }}{{ end -}}
{{ concat $kept (index . 1) | toYaml }}
{{- end }}
