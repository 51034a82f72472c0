{{- $needed := or (eq .Values.topology "shared") (include "latentwatch.sidecarsLearn" .) }}
{{- if and $needed (not .Values.storage.existingClaim) }}
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  {{- include "latentwatch.metadata" (list . "") | nindent 2 }}
  annotations:
    helm.sh/resource-policy: keep # a baseline takes a day to learn
spec:
  accessModes: [{{ .Values.storage.accessMode }}]
  {{- with .Values.storage.storageClassName }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources:
    requests:
      storage: {{ .Values.storage.size }}
{{- end }}
