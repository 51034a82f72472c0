"""Code generated from proto/latentwatch/v1 by `make proto`."""
