apiVersion: v2
name: latentwatch
description: A drift monitor for vLLM that reads the model's own hidden states.
type: application
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.29.0-0" # native sidecars
