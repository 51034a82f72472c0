# For `promtool test rules`: the cases that last days, evaluated as seldom as the rules' memory of 5 minutes allows.
rule_files: [../../deploy/alerts.yaml]
evaluation_interval: 4m50s
tests:
  - name: two days of learning, of a monitor that is down, and of one that was removed
    interval: 4m
    input_series:
      - {series: 'latentwatch_build_info', values: 1x750}
      - {series: 'latentwatch_requests_total{model_name="bad"}', values: 0+1x750}
      - {series: 'latentwatch_requests_total{model_name="good"}', values: 0+9x750}
      - {series: 'latentwatch_baseline_info{model_name="good"}', values: _x360 1x390}
      - {series: 'latentwatch_build_info{namespace="down",instance="a"}', values: 1x3 stale}
      - {series: 'up{namespace="down",instance="a"}', values: 1x3 0x750}
      - {series: 'latentwatch_drift_level{namespace="down",instance="a",model_name="m",kind="flood"}', values: 2x3 stale}
      - {series: 'latentwatch_incident_level{namespace="down",instance="a",model_name="m",kind="flood",incident="f"}', values: 2x3 stale}
      - {series: 'latentwatch_drift_level{namespace="removed",instance="b",model_name="m",kind="flood"}', values: 2x3 stale}
      - {series: 'latentwatch_incident_level{namespace="removed",instance="b",model_name="m",kind="flood",incident="f"}', values: 2x3 stale}
    promql_expr_test:
      - expr: count by (alertname, namespace, model_name) (ALERTS{alertstate="firing",namespace="removed"})
        eval_time: 23h
        exp_samples:
          - {labels: '{alertname="LatentwatchFlood",namespace="removed",model_name="m"}', value: 1}
      - expr: count by (alertname, namespace, model_name) (ALERTS{alertstate="firing"})
        eval_time: 49h
        exp_samples:
          - {labels: '{alertname="LatentwatchBaselineMissing",model_name="bad"}', value: 1}
          - {labels: '{alertname="LatentwatchAbsent",namespace="down"}', value: 1}
          - {labels: '{alertname="LatentwatchFlood",namespace="down",model_name="m"}', value: 1}
