# For `promtool test rules`. The model "bad" has each fault, and "good" comes as close to it as health allows.
rule_files: [../../deploy/alerts.yaml]
evaluation_interval: 1m
tests:
  - interval: 1m
    input_series:
      - {series: 'latentwatch_build_info', values: 1x40}
      - {series: 'latentwatch_drift_level{model_name="bad",kind="traffic"}', values: 2x40}
      - {series: 'latentwatch_drift_share_ratio{model_name="bad",kind="traffic"}', values: 0.2x40}
      - {series: 'latentwatch_drift_level{model_name="good",kind="traffic"}', values: 1x40}
      - {series: 'latentwatch_drift_share_ratio{model_name="good",kind="traffic"}', values: 0.2x40}
      - {series: 'latentwatch_drift_level{model_name="bad",kind="profile"}', values: 2x40}
      - {series: 'latentwatch_drift_score{model_name="bad",signal="effective_rank"}', values: 1.5x40}
      - {series: 'latentwatch_drift_level{model_name="good",kind="profile"}', values: 1x40}
      - {series: 'latentwatch_drift_score{model_name="good",signal="effective_rank"}', values: 1.5x40}
      - {series: 'latentwatch_drift_level{model_name="bad",kind="flood"}', values: 2x40}
      - {series: 'latentwatch_drift_share_ratio{model_name="bad",kind="flood"}', values: 0.5x40}
      - {series: 'latentwatch_drift_level{model_name="good",kind="flood"}', values: 1x40}
      - {series: 'latentwatch_drift_share_ratio{model_name="good",kind="flood"}', values: 0.5x40}
      - {series: 'latentwatch_drift_level{model_name="bad",kind="model"}', values: 2x40}
      - {series: 'latentwatch_drift_share_ratio{model_name="bad",kind="model"}', values: 1x40}
      - {series: 'latentwatch_drift_level{model_name="good",kind="model"}', values: 1x40}
      - {series: 'latentwatch_drift_share_ratio{model_name="good",kind="model"}', values: 1x40}
      - {series: 'latentwatch_non_finite_total{model_name="bad"}', values: 0+1x40}
      - {series: 'latentwatch_non_finite_total{model_name="good"}', values: 3x40}
      - {series: 'vllm:generation_tokens_total{model_name="bad"}', values: 0+100x40}
      - {series: 'latentwatch_stream_state{model_name="bad",state="blind"}', values: 1x40}
      - {series: 'vllm:generation_tokens_total{model_name="good"}', values: 100x40}
      - {series: 'latentwatch_stream_state{model_name="good",state="blind"}', values: 1x40}
      - {series: 'latentwatch_tap_info{model_name="off",state="off"}', values: 1x40}
      - {series: 'latentwatch_tap_info{model_name="good",state="idle"}', values: 1x40}
      - {series: 'latentwatch_tap_sampled_total{model_name="bad"}', values: 0+10x40}
      - {series: 'latentwatch_tap_dropped_total{model_name="bad",cause="timeout"}', values: 0+5x40}
      - {series: 'latentwatch_tap_sampled_total{model_name="good"}', values: 0+10x40}
      - {series: 'latentwatch_tap_dropped_total{model_name="good",cause="aborted"}', values: 0+5x40}
      - {series: 'latentwatch_stream_state{model_name="bad",state="mismatch"}', values: 1x40}
      - {series: 'latentwatch_stream_state{model_name="good",state="mismatch"}', values: 0x40}
    promql_expr_test:
      - expr: count by (alertname, model_name) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="LatentwatchTrafficDrift",model_name="bad"}', value: 1}
          - {labels: '{alertname="LatentwatchProfileOutOfBand",model_name="bad"}', value: 1}
          - {labels: '{alertname="LatentwatchFlood",model_name="bad"}', value: 1}
          - {labels: '{alertname="LatentwatchModelChanged",model_name="bad"}', value: 1}
          - {labels: '{alertname="LatentwatchNonFiniteStates",model_name="bad"}', value: 1}
          - {labels: '{alertname="LatentwatchBlind",model_name="bad"}', value: 1}
          - {labels: '{alertname="LatentwatchBlind",model_name="off"}', value: 1}
          - {labels: '{alertname="LatentwatchDropping",model_name="bad"}', value: 1}
          - {labels: '{alertname="LatentwatchBaselineMismatch",model_name="bad"}', value: 1}
    alert_rule_test:
      - alertname: LatentwatchTrafficDrift
        eval_time: 1m
        exp_alerts:
          - exp_labels: {model_name: bad, severity: warning}
            exp_annotations:
              summary: About 20% of the requests to bad are unlike its baseline.
              description: "`latentwatch status` gives the onset, the pods and typical request ids."
  - interval: 1m
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="LatentwatchAbsent"}', value: 1}
