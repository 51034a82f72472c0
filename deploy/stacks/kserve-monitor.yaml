# Made from the chart by `make generated`.
# Values for latentwatch's chart, as the release `latentwatch`, beside KServe.
topology: shared
vllm: {enabled: false}
attached:
  selector: {latentwatch/tap: latentwatch, kserve.io/component: workload}
  port: 8000
