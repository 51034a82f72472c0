global:
  scrape_interval: 15s
  evaluation_interval: 15s
rule_files: [alerts.yaml]
alerting:
  alertmanagers:
    - static_configs: [{targets: ["alertmanager:9093"]}]
scrape_configs:
  - job_name: latentwatch
    static_configs: [{targets: ["monitor:9471"]}]
  - job_name: vllm
    static_configs: [{targets: ["vllm:8000"]}]
