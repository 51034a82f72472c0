{{/*
The pod that tries what an upgrade is about to roll out. It mounts no claim, which the running pod may hold alone.
For sidecars it runs where vLLM does and asks for the sidecar's resources, since those too can keep a pod from starting.
*/}}
{{- define "latentwatch.checkPod" -}}
{{- $sidecar := eq .Values.topology "sidecar" }}
{{- $beside := ternary .Values.vllm .Values.shared $sidecar }}
{{- $placement := pick $beside "nodeSelector" "tolerations" "serviceAccountName" }}
{{- $_ := set $placement "affinity" (pick ($beside.affinity | default dict) "nodeAffinity") }}
{{- $resources := dict "requests" (dict "cpu" "100m" "memory" "256Mi") "limits" (dict "memory" "512Mi") }}
{{- if $sidecar }}
{{- range $bound := list "requests" "limits" }}
{{- $_ := set $resources $bound (pick (get $.Values.monitor.resources $bound | default dict) "cpu" "memory") }}
{{- end }}
{{- end }}
{{- $secrets := include "latentwatch.monitorSecrets" . | fromYaml }}
{{- $checked := . }}
{{- /* This upgrade may be the one that makes the chart's own certificate and tokens, so the check does without. */}}
{{- if not .Values.shared.tlsSecret }}
{{- $checked = dict "Values" (mergeOverwrite (deepCopy .Values) (dict "shared" (dict "tls" "false"))) "Release" .Release "Chart" .Chart }}
{{- $_ := unset $secrets "latentwatch" }}
{{- end }}
{{- if not .Values.monitor.accessSecret }}
{{- $_ := unset $secrets "latentwatch-access" }}
{{- end -}}
metadata:
  # A mesh's proxy would keep the Job from ending.
  labels: {app.kubernetes.io/name: latentwatch, app.kubernetes.io/component: check, sidecar.istio.io/inject: "false"}
  annotations: {linkerd.io/inject: disabled}
spec:
  {{- include "latentwatch.pod" . | nindent 2 }}
  {{- include "latentwatch.placement" $placement | indent 2 }}
  restartPolicy: Never
  initContainers: {{- include "latentwatch.installer" (list . "") | nindent 4 }}
  containers:
    - name: check
      {{- include "latentwatch.image" (list . .Values.monitor) | nindent 6 }}
      command: [latentwatch, check]
      env: {{- include "latentwatch.monitorEnv" $checked | nindent 8 }}
      resources: {{ toJson $resources }}
      terminationMessagePolicy: FallbackToLogsOnError
      volumeMounts:
        - {name: tmp, mountPath: /tmp}
        {{- range $folder, $_ := $secrets }}
        - {name: {{ $folder }}, mountPath: /etc/{{ $folder }}, readOnly: true}
        {{- end }}
  volumes:
    - {name: latentwatch-tap, emptyDir: {}}
    - {name: tmp, emptyDir: {}}
    {{- range $folder, $secret := $secrets }}
    - name: {{ $folder }}
      {{- if and (eq $folder "latentwatch-token") (not $.Values.shared.tokenSecret) }}
      # This upgrade may be the one that makes the token, so any text stands in for it.
      downwardAPI: {items: [{path: token, fieldRef: {fieldPath: metadata.uid}}]}
      {{- else }}
      secret: {{ toJson $secret }}
      {{- end }}
    {{- end }}
{{- end }}

{{- if ne (toString (.Values.check).enabled) "false" }}
{{- $pod := include "latentwatch.checkPod" . }}
{{- $timeout := (.Values.check).timeout | default 180 | int }}
apiVersion: batch/v1
kind: Job
metadata:
  # A Job cannot be changed, so `kubectl apply` needs a new name for new content.
  name: {{ include "latentwatch.name" . | trunc 48 | trimSuffix "-" }}-check-{{ print $pod $timeout | sha256sum | trunc 8 }}
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- include "latentwatch.labels" . | nindent 4 }}
    app.kubernetes.io/component: check
  annotations:
    helm.sh/hook: pre-upgrade
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
    helm.sh/hook-output-log-policy: hook-failed
spec:
  backoffLimit: 0
  activeDeadlineSeconds: {{ $timeout }} # an image that cannot be pulled fails in no other way
  ttlSecondsAfterFinished: 3600
  template: {{- $pod | nindent 4 }}
{{- end }}
