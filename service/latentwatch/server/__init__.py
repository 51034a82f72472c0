"""The sidecar: gRPC in, a Monitor in the middle, Prometheus and JSON out."""
