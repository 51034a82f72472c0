{{/* A standby runs on another node if the claim allows it, and must run beside the leader if not. */}}
{{- define "latentwatch.standbyAffinity" -}}
{{- $term := dict "topologyKey" "kubernetes.io/hostname" "labelSelector" (dict "matchLabels" (include "latentwatch.monitorSelector" . | fromYaml)) -}}
{{- if eq .Values.storage.accessMode "ReadWriteMany" -}}
podAntiAffinity:
  preferredDuringSchedulingIgnoredDuringExecution: [{weight: 100, podAffinityTerm: {{ toJson $term }}}]
{{- else -}}
podAffinity:
  requiredDuringSchedulingIgnoredDuringExecution: [{{ toJson $term }}]
{{- end }}
{{- end }}

{{- if eq .Values.topology "shared" }}
{{- $shared := deepCopy .Values.shared }}
{{- if $shared.standby }}
{{- $shared = merge $shared (dict "affinity" (include "latentwatch.standbyAffinity" . | fromYaml)) }}
{{- end }}
{{- $selector := include "latentwatch.monitorSelector" . }}
{{- $secrets := include "latentwatch.monitorSecrets" . | fromYaml }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "latentwatch.metadata" (list . "") | nindent 2 }}
spec:
  replicas: {{ if $shared.standby }}2{{ else }}1{{ end }}
  strategy:
    type: RollingUpdate
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1} # one more pod could wait for ever for the volume
  selector:
    matchLabels: {{- $selector | nindent 6 }}
  template:
    metadata:
      {{- include "latentwatch.podMetadata" (list $shared (printf "%s\n%s" (include "latentwatch.selector" .) $selector)) | nindent 6 }}
    spec:
      {{- include "latentwatch.pod" . | nindent 6 }}
      {{- include "latentwatch.placement" $shared | indent 6 }}
      containers:
        - name: latentwatch
          {{- include "latentwatch.image" (list . .Values.monitor) | nindent 10 }}
          command: [latentwatch, serve]
          ports:
            - {name: grpc, containerPort: 9470}
            - {name: latentwatch, containerPort: 9471}
          env: {{- include "latentwatch.monitorEnv" . | nindent 12 }}
          resources: {{ toJson .Values.monitor.resources }}
          readinessProbe:
            httpGet: {path: /readyz, port: latentwatch}
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 2
          livenessProbe:
            httpGet: {path: /healthz, port: latentwatch}
            timeoutSeconds: 5
            failureThreshold: 12
          volumeMounts:
            - {name: state, mountPath: /var/lib/latentwatch}
            - {name: tmp, mountPath: /tmp}
            {{- range $folder, $_ := $secrets }}
            - {name: {{ $folder }}, mountPath: /etc/{{ $folder }}, readOnly: true}
            {{- end }}
      volumes:
        - name: state
          persistentVolumeClaim: {claimName: {{ include "latentwatch.claim" . }}}
        - {name: tmp, emptyDir: {}}
        {{- range $folder, $secret := $secrets }}
        - {name: {{ $folder }}, secret: {{ toJson $secret }}}
        {{- end }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "latentwatch.metadata" (list . "") | nindent 2 }}
spec:
  selector: {{- $selector | nindent 4 }}
  ports:
    # A mesh takes the protocol from the name, and would read TLS on a port named grpc as plain HTTP/2.
    - {name: {{ if include "latentwatch.tlsSecret" . }}tls{{ else }}grpc{{ end }}, port: 9470, targetPort: grpc}
    - {name: http, port: 9471, targetPort: latentwatch}
{{- with include "latentwatch.engines" . | fromYaml }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "latentwatch.metadata" (list $ "-vllm-pods") | nindent 2 }}
spec:
  clusterIP: None # so that the canaries reach each pod
  selector: {{ toJson .selector }}
  ports:
    - {name: http, port: {{ .port }}, targetPort: {{ .port }}}
{{- end }}
{{- /* A pair that is tied to one node would keep that node from ever being drained. */}}
{{- if and $shared.standby (eq .Values.storage.accessMode "ReadWriteMany") }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "latentwatch.metadata" (list . "") | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- $selector | nindent 6 }}
{{- end }}
{{- end }}
