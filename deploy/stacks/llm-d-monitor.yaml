# Made from the chart by `make generated`.
# Values for latentwatch's chart, as the release `latentwatch`, beside llm-d.
topology: shared
vllm: {enabled: false}
attached:
  selector: {llm-d.ai/inference-serving: 'true'}
  port: 8000
