# Made from the chart by `make generated`.
# Policies add up: if one of yours says who may reach vLLM, take the last rule out.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: latentwatch}
spec:
  podSelector:
    matchLabels: {latentwatch/monitor: latentwatch}
  policyTypes: [Ingress]
  ingress:
  - ports:
    - {port: 9471}
    from:
    - namespaceSelector: {}
      podSelector:
        matchLabels: {app.kubernetes.io/name: prometheus}
  - ports:
    - {port: 8000}
    - {port: 1, endPort: 9470}
    - {port: 9472, endPort: 65535}
    - {protocol: UDP}
    - {protocol: SCTP}
