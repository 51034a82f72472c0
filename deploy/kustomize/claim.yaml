apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: latentwatch
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests:
      storage: 5Gi
