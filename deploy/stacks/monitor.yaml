# Made from the chart by `make generated`.
# Values for latentwatch's chart, as the release `latentwatch`, beside deployment.yaml or production-stack.yaml.
topology: shared
vllm: {enabled: false}
attached:
  selector: {latentwatch/tap: latentwatch}
  port: 8000
