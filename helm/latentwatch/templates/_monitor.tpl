{{/* The monitor's variables and mounts. The check before an upgrade gets the same. */}}

{{- define "latentwatch.monitorEnv" -}}
{{- $own := include (printf "latentwatch.%sEnv" .Values.topology) . -}}
{{- include "latentwatch.env" (list $own .Values.monitor.env) -}}
{{- end }}

{{- define "latentwatch.sidecarEnv" -}}
{{ include "latentwatch.commonEnv" (list . "http://127.0.0.1:8000" "http://$(POD_IP):9471") }}
- {name: LATENTWATCH_LISTEN, value: {{ include "latentwatch.target" . | quote }}}
# The tap knows vLLM's ports, and a headless worker's head. The URL above is for one that does not say.
- {name: LATENTWATCH_FIND_VLLM, value: {{ and .Values.monitor.canaries.enabled (not .Values.monitor.canaries.urls) | quote }}}
- {name: LATENTWATCH_SOCKET_MODE, value: "666"} # vLLM may run as any user, and only this pod has the volume
- {name: LATENTWATCH_STATE_DIR, value: /run/latentwatch/state}
{{- if include "latentwatch.sidecarsLearn" . }}
# A learner learns only its own pod's model, so Deployments that share the volume need a folder each.
- name: GROUP
  valueFrom:
    fieldRef: {fieldPath: "metadata.annotations['latentwatch/group']"}
- {name: LATENTWATCH_SHARED_DIR, value: /var/lib/latentwatch/$(GROUP)}
{{- end }}
{{- with .Values.vllm.apiKeySecret }}
# Not a file that is read again: this pod's vLLM keeps the key that it started with.
{{ include "latentwatch.secretEnv" (list "LATENTWATCH_CANARY_API_KEY" . "key") }}
{{- end }}
{{- end }}

{{- define "latentwatch.sharedEnv" -}}
{{- $name := include "latentwatch.name" . }}
{{- $pods := "" }}
{{- with include "latentwatch.engines" . | fromYaml }}
{{- $pods = printf "http://%s-vllm-pods.%s.svc:%d" $name $.Release.Namespace (int .port) }}
{{- end }}
{{ include "latentwatch.commonEnv" (list . $pods (printf "http://%s.%s.svc:9471" $name .Release.Namespace)) }}
- {name: LATENTWATCH_LISTEN, value: ":9470"}
- {name: LATENTWATCH_STATE_DIR, value: /var/lib/latentwatch}
- {name: LATENTWATCH_TOKEN_FILE, value: /etc/latentwatch-token/token}
{{- if .Values.shared.standby }}
- {name: LATENTWATCH_STANDBY, value: "true"}
- {name: LATENTWATCH_ADVERTISE, value: $(POD_IP)}
{{- end }}
{{- if .Values.vllm.apiKeySecret }}
- {name: LATENTWATCH_CANARY_API_KEY_FILE, value: /etc/latentwatch-api/key}
{{- end }}
{{- if include "latentwatch.tlsSecret" . }}
- {name: LATENTWATCH_TLS_CERT, value: /etc/latentwatch/tls.crt}
- {name: LATENTWATCH_TLS_KEY, value: /etc/latentwatch/tls.key}
# For commands run in this container.
- {name: LATENTWATCH_TARGET, value: {{ include "latentwatch.target" . | quote }}}
- {name: LATENTWATCH_TARGET_CA, value: /etc/latentwatch/ca.crt}
{{- end }}
{{- end }}

{{/* Takes the root context, and the URLs for canaries and of the page, for where the values name none. */}}
{{- define "latentwatch.commonEnv" -}}
{{- $values := (index . 0).Values -}}
{{- $monitor := $values.monitor -}}
- name: POD_NAME
  valueFrom:
    fieldRef: {fieldPath: metadata.name}
- name: POD_IP
  valueFrom:
    fieldRef: {fieldPath: status.podIP}
- name: LATENTWATCH_MEMORY_LIMIT
  valueFrom:
    resourceFieldRef: {resource: limits.memory}
- {name: LATENTWATCH_HTTP, value: ":9471"} # IPv4 and IPv6
- {name: LATENTWATCH_SECRETS_DIR, value: /etc/latentwatch-access}
- {name: LATENTWATCH_EXTERNAL_URL, value: {{ $monitor.externalUrl | default (index . 2) | quote }}}
{{- if or $monitor.learnRequests (not (kindIs "invalid" $monitor.learnFor)) }}
- {name: LATENTWATCH_LEARN_FOR, value: {{ kindIs "invalid" $monitor.learnFor | ternary 86400 $monitor.learnFor | toJson | quote }}}
- {name: LATENTWATCH_LEARN_REQUESTS, value: {{ $monitor.learnRequests | default 3000 | toJson | quote }}}
{{- end }}
- {name: LATENTWATCH_ALERT_AFTER, value: {{ toJson $monitor.alertAfter | quote }}}
- {name: LATENTWATCH_FALSE_NOTICES_PER_DAY, value: {{ toJson $monitor.falseNoticesPerDay | quote }}}
{{- $canaries := join "," $monitor.canaries.urls | default (index . 1) }}
{{- if and $monitor.canaries.enabled $canaries }}
- {name: LATENTWATCH_CANARY_URL, value: {{ quote $canaries }}}
{{- end }}
{{- with concat ($monitor.without | default list) (ternary list (list "model") $monitor.canaries.enabled) | uniq }}
- {name: LATENTWATCH_WITHOUT, value: {{ join "," . | quote }}}
{{- end }}
{{- with $monitor.canaries.skip }}
- {name: LATENTWATCH_CANARY_SKIP, value: {{ join "," . | quote }}}
{{- end }}
- {name: LATENTWATCH_BUILD_SIGNATURES, value: {{ dig "signatures" "enabled" true $monitor | quote }}}
- {name: LATENTWATCH_SIGNATURE_RATE, value: {{ dig "signatures" "rate" 2 $monitor | toJson | quote }}}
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

{{/* A shared monitor's Secrets, by the folder of each. As whole volumes, they follow a change while the pod runs. */}}
{{- define "latentwatch.monitorSecrets" -}}
{{- if eq .Values.topology "shared" -}}
latentwatch-access: {secretName: {{ include "latentwatch.accessSecret" . | quote }}}
latentwatch-token: {secretName: {{ include "latentwatch.tokenSecret" . }}}
{{- with include "latentwatch.tlsSecret" . }}
latentwatch: {secretName: {{ quote . }}}
{{- end }}
{{- with .Values.vllm.apiKeySecret }}
latentwatch-api: {secretName: {{ quote . }}, optional: true}
{{- end }}
{{- end }}
{{- end }}
