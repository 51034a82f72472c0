{{- if .Values.vllm.enabled }}
{{- $vllm := .Values.vllm }}
{{- $asked := toJson $vllm.replicas }}
{{- if and (include "latentwatch.sidecarsLearn" .) (eq .Values.storage.accessMode "ReadWriteOnce") (not (has $asked (list "0" "1"))) }}
{{- fail "storage.accessMode: several vllm.replicas with sidecars need a ReadWriteMany claim (a new one, on an upgrade); or set topology=shared, or baseline.urlSecret" }}
{{- end }}
{{- $live := lookup "apps/v1" "Deployment" .Release.Namespace (print (include "latentwatch.name" .) "-vllm") }}
{{- if and $live (ne (toString (.Values.check).enabled) "false") }}
{{- include "latentwatch.requireNamed" . }}
{{- end }}
{{- $drain := dig "drainSeconds" 60 $vllm | int }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "latentwatch.metadata" (list . "-vllm") | nindent 2 }}
  annotations:
    latentwatch/replicas: {{ quote $asked }}
spec:
  {{- with include "latentwatch.vllmReplicas" (list $asked $live) }}
  replicas: {{ . }}
  {{- end }}
  # Always this type: the API server refuses a change to Recreate while it holds defaults of its own for this one.
  strategy:
    type: RollingUpdate
    rollingUpdate:
      maxSurge: {{ dig "rollingUpdate" "maxSurge" 0 $vllm | toJson }}
      maxUnavailable: {{ dig "rollingUpdate" "maxUnavailable" 1 $vllm | toJson }}
  progressDeadlineSeconds: {{ $vllm.progressDeadlineSeconds | default 3900 | int }}
  minReadySeconds: 10 # until every node routes to the new pod, the next old one stays
  selector:
    matchLabels: {{- include "latentwatch.vllmSelector" . | nindent 6 }}
  template:
    metadata:
      {{- include "latentwatch.podMetadata" (list $vllm (printf "%s\n%s" (include "latentwatch.vllmSelector" .) (include "latentwatch.podLabels" .))) | nindent 6 }}
    spec:
      {{- include "latentwatch.pod" . | nindent 6 }}
      {{- include "latentwatch.placement" $vllm | indent 6 }}
      terminationGracePeriodSeconds: {{ add $drain 40 }}
      initContainers: {{- include "latentwatch.initContainers" . | nindent 8 }}
      containers:
        - name: vllm
          image: {{ quote $vllm.image }}
          securityContext: {{- include "latentwatch.restricted" . | nindent 12 }}
          # vLLM listens on IPv6 only if told to, and then fails on a node that has none. Later arguments win.
          command:
            - sh
            - -c
            - >-
              case $POD_IPS in *:*) host=::;; *) host=0.0.0.0;; esac; model=$1; shift;
              export PYTHONPATH=${PYTHONPATH:+$PYTHONPATH:}/opt/latentwatch-tap;
              exec vllm serve "$model" --host $host --port 8000 --shutdown-timeout {{ $drain }} "$@"
            - vllm
          args:
            {{- range prepend $vllm.args $vllm.model }}
            - {{ ternary . (toJson .) (kindIs "string" .) | toJson }}
            {{- end }}
          ports:
            - {name: http, containerPort: 8000}
          env: {{- include "latentwatch.env" (list (include "latentwatch.vllmEnv" .) $vllm.env) | nindent 12 }}
          resources: {{ include "latentwatch.vllmResources" . }}
          lifecycle:
            preStop:
              exec: {command: [sleep, "10"]} # requests still come until every node has dropped the pod
          startupProbe:
            httpGet: {path: /health, port: http}
            timeoutSeconds: 10
            failureThreshold: 360
          readinessProbe:
            httpGet: {path: /health, port: http}
            timeoutSeconds: 10
          livenessProbe:
            httpGet: {path: /health, port: http}
            timeoutSeconds: 10
          volumeMounts:
            - {name: home, mountPath: /home/vllm}
            - {name: shm, mountPath: /dev/shm}
            {{- include "latentwatch.tapMounts" . | nindent 12 }}
      volumes:
        - name: home
          {{- with $vllm.cacheClaim }}
          persistentVolumeClaim: {claimName: {{ quote . }}}
          {{- else }}
          emptyDir: {}
          {{- end }}
        - {name: shm, emptyDir: {medium: Memory}}
        {{- include "latentwatch.volumes" . | nindent 8 }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "latentwatch.metadata" (list . "-vllm") | nindent 2 }}
spec:
  selector: {{- include "latentwatch.vllmSelector" . | nindent 4 }}
  ports:
    - {name: http, port: 8000, targetPort: http}
{{- end }}
