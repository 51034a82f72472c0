# For `promtool test rules`: outages, takeovers and sidecars. ALERTS_FOR_STATE is the second at which an alert began.
rule_files: [../../deploy/alerts.yaml]
evaluation_interval: 1m
tests:
  - name: an outage resolves nothing that was firing, and fires nothing that was only pending
    interval: 1m
    input_series:
      - {series: 'latentwatch_build_info{instance="a"}', values: 1x24 stale}
      - {series: 'up{instance="a"}', values: 1x24 0x40}
      - {series: 'latentwatch_drift_level{model_name="m",kind="traffic",instance="a"}', values: 2x24 stale}
      - {series: 'latentwatch_incident_level{model_name="m",kind="traffic",app="shop",incident="t1",instance="a"}', values: 2x24 stale}
      - {series: 'latentwatch_drift_level{model_name="m",kind="model",instance="a"}', values: 2x24 stale}
      - {series: 'latentwatch_incident_level{model_name="m",kind="model",app="shop",incident="m1",instance="a"}', values: 2x24 stale}
      - {series: 'latentwatch_drift_level{model_name="m",kind="flood",instance="a"}', values: 2x24 stale}
      - {series: 'latentwatch_drift_share_ratio{kind="flood",model_name="m",instance="a"}', values: 0.5x24 stale}
      - {series: 'latentwatch_drift_level{model_name="m",kind="profile",instance="a"}', values: 2x24 stale}
      - {series: 'latentwatch_drift_level{model_name="m",kind="pod",instance="a"}', values: 2x24 stale}
      - {series: 'latentwatch_pod_score{source_pod="p",model_name="m",instance="a"}', values: 3x24 stale}
      - {series: 'latentwatch_non_finite_total{model_name="m",instance="a"}', values: 0+1x24 stale}
      - {series: 'latentwatch_stream_state{state="mismatch",model_name="m",instance="a"}', values: 1x24 stale}
      - {series: 'latentwatch_unwatched{cause="disk",model_name="m",instance="a"}', values: 1x24 stale}
      - {series: 'latentwatch_unwatched{cause="fault",model_name="m",instance="a"}', values: _x20 1x4 stale}
      - {series: 'latentwatch_tap_sampled_total{model_name="m",instance="a"}', values: 0+10x24 stale}
      - {series: 'latentwatch_tap_dropped_total{cause="timeout",model_name="m",instance="a"}', values: 0+5x24 stale}
      - {series: 'latentwatch_tap_info{state="off",model_name="m",instance="a"}', values: 1x24 stale}
      - {series: 'latentwatch_rejected_total{reason="unauthenticated",instance="a"}', values: 0+60x24 stale}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"} and ignoring (alertstate) ALERTS_FOR_STATE < 300)
        eval_time: 60m
        exp_samples:
          - {labels: '{alertname="LatentwatchTrafficDrift"}', value: 1}
          - {labels: '{alertname="LatentwatchModelChanged"}', value: 1}
          - {labels: '{alertname="LatentwatchFlood"}', value: 1}
          - {labels: '{alertname="LatentwatchPodDiffers"}', value: 1}
          - {labels: '{alertname="LatentwatchProfileOutOfBand"}', value: 1}
          - {labels: '{alertname="LatentwatchNonFiniteStates"}', value: 1}
          - {labels: '{alertname="LatentwatchBaselineMismatch"}', value: 1}
          - {labels: '{alertname="LatentwatchUnwatched"}', value: 1}
          - {labels: '{alertname="LatentwatchDropping"}', value: 1}
          - {labels: '{alertname="LatentwatchBlind"}', value: 1}
          - {labels: '{alertname="LatentwatchTapsRefused"}', value: 1}
      - expr: count by (alertname) (ALERTS unless ignoring (alertstate) ALERTS_FOR_STATE < 300)
        eval_time: 60m
        exp_samples:
          - {labels: '{alertname="LatentwatchAbsent"}', value: 1}
    alert_rule_test:
      - alertname: LatentwatchDropping
        eval_time: 60m
        exp_alerts:
          - exp_labels: {model_name: m, severity: warning}
            exp_annotations:
              summary: This was firing when the monitor went down.
              description: The label `cause` of latentwatch_tap_dropped_total says why.
              runbook_url: docs/runbooks.md#latentwatchdropping
  - name: after an outage, what the new pod still has goes on and what it has not resolves
    interval: 1m
    input_series:
      - {series: 'latentwatch_drift_level{model_name="m",kind="traffic",instance="old"}', values: 2x5 stale}
      - {series: 'latentwatch_incident_level{model_name="m",kind="traffic",app="shop",incident="kept",instance="old"}', values: 2x5 stale}
      - {series: 'latentwatch_incident_level{model_name="m",kind="traffic",app="help",incident="ended",instance="old"}', values: 2x5 stale}
      - {series: 'latentwatch_drift_level{model_name="m",kind="traffic",instance="new"}', values: _x30 2x20}
      - {series: 'latentwatch_incident_level{model_name="m",kind="traffic",app="shop",incident="kept",instance="new"}', values: _x30 2x9 stale}
    promql_expr_test:
      - expr: max by (incident) (ALERTS_FOR_STATE{alertname="LatentwatchTrafficDrift"})
        eval_time: 29m
        exp_samples:
          - {labels: '{incident="kept"}', value: 0}
          - {labels: '{incident="ended"}', value: 0}
      - expr: max by (incident) (ALERTS_FOR_STATE{alertname="LatentwatchTrafficDrift"})
        eval_time: 38m
        exp_samples:
          - {labels: '{incident="kept"}', value: 0}
      - expr: max by (incident) (ALERTS_FOR_STATE{alertname="LatentwatchTrafficDrift"})
        eval_time: 47m
        exp_samples: []
  - name: a standby that takes over has no scores yet, and the pod's alert stays
    interval: 1m
    input_series:
      - {series: 'latentwatch_drift_level{model_name="m",kind="pod",instance="old"}', values: 2x5 stale}
      - {series: 'latentwatch_incident_level{model_name="m",kind="pod",incident="d",instance="old"}', values: 2x5 stale}
      - {series: 'latentwatch_pod_score{model_name="m",source_pod="p",instance="old"}', values: 3x5 stale}
      - {series: 'latentwatch_drift_level{model_name="m",kind="pod",instance="new"}', values: _x6 2x20}
      - {series: 'latentwatch_incident_level{model_name="m",kind="pod",incident="d",instance="new"}', values: _x6 2x20}
    promql_expr_test:
      - expr: max by (source_pod) (ALERTS_FOR_STATE{alertname="LatentwatchPodDiffers"})
        eval_time: 20m
        exp_samples:
          - {labels: '{source_pod="p"}', value: 0}
  - name: three sidecars see one change, and the first to see it is replaced
    interval: 1m
    input_series:
      - {series: 'latentwatch_drift_level{model_name="m",kind="traffic",instance="a"}', values: 2x9 stale}
      - {series: 'latentwatch_incident_level{model_name="m",kind="traffic",app="shop",incident="a1",instance="a"}', values: 2x9 stale}
      - {series: 'latentwatch_incident_onset_timestamp_seconds{model_name="m",kind="traffic",app="shop",incident="a1",instance="a"}', values: 100x9 stale}
      - {series: 'latentwatch_drift_level{model_name="m",kind="traffic",instance="b"}', values: 2x50}
      - {series: 'latentwatch_incident_level{model_name="m",kind="traffic",app="shop",incident="b1",instance="b",pod="pod-b"}', values: _x2 2x38 stale}
      - {series: 'latentwatch_incident_onset_timestamp_seconds{model_name="m",kind="traffic",app="shop",incident="b1",instance="b",pod="pod-b"}', values: _x2 200x38 stale}
      - {series: 'latentwatch_drift_level{model_name="m",kind="traffic",instance="c"}', values: 2x50}
      - {series: 'latentwatch_incident_level{model_name="m",kind="traffic",app="shop",incident="c1",instance="c"}', values: _x3 2x10 stale}
      - {series: 'latentwatch_incident_onset_timestamp_seconds{model_name="m",kind="traffic",app="shop",incident="c1",instance="c"}', values: _x3 300x10 stale}
      - {series: 'latentwatch_page_info{instance="b",url="http://b"}', values: 1x50}
    promql_expr_test:
      - expr: max by (incident) (ALERTS_FOR_STATE{alertname="LatentwatchTrafficDrift"})
        eval_time: 39m
        exp_samples:
          - {labels: '{incident="a1"}', value: 0}
      - expr: max by (incident) (ALERTS_FOR_STATE{alertname="LatentwatchTrafficDrift"})
        eval_time: 48m
        exp_samples: []
      - expr: group by (incident) (max_over_time(ALERTS{alertname="LatentwatchTrafficDrift"}[1h]))
        eval_time: 48m
        exp_samples:
          - {labels: '{incident="a1"}', value: 1}
    alert_rule_test:
      - alertname: LatentwatchTrafficDrift
        eval_time: 35m
        exp_alerts:
          - exp_labels: {model_name: m, app: shop, incident: a1, severity: warning}
            exp_annotations:
              summary: About 100% of the requests to m are unlike its baseline, in the app shop.
              description: >-
                It began at 1970-01-01 00:03:20 +0000 UTC. `latentwatch incidents show b1`, in the pod pod-b, gives the
                details, and how to accept or reject it.
              incident_url: http://b/incidents/b1
              runbook_url: http://b/runbooks#latentwatchtrafficdrift
  - name: a second change with the same labels pages too, once, and ends by itself
    interval: 1m
    input_series:
      - {series: 'latentwatch_drift_level{model_name="m",kind="traffic",instance="a"}', values: 2x30}
      - {series: 'latentwatch_drift_level{model_name="m",kind="traffic",instance="b"}', values: 2x30}
      - {series: 'latentwatch_incident_level{model_name="m",kind="traffic",app="shop",incident="a1",instance="a"}', values: 2x30}
      - {series: 'latentwatch_incident_onset_timestamp_seconds{model_name="m",kind="traffic",app="shop",incident="a1",instance="a"}', values: 100x30}
      - {series: 'latentwatch_incident_level{model_name="m",kind="traffic",app="shop",incident="b1",instance="b"}', values: _x1 2x29}
      - {series: 'latentwatch_incident_onset_timestamp_seconds{model_name="m",kind="traffic",app="shop",incident="b1",instance="b"}', values: _x1 110x29}
      - {series: 'latentwatch_incident_level{model_name="m",kind="traffic",app="shop",incident="a2",instance="a"}', values: _x5 2x10 stale}
      - {series: 'latentwatch_incident_onset_timestamp_seconds{model_name="m",kind="traffic",app="shop",incident="a2",instance="a"}', values: _x5 200x10 stale}
      - {series: 'latentwatch_incident_level{model_name="m",kind="traffic",app="shop",incident="b2",instance="b"}', values: _x6 2x10 stale}
      - {series: 'latentwatch_incident_onset_timestamp_seconds{model_name="m",kind="traffic",app="shop",incident="b2",instance="b"}', values: _x6 210x10 stale}
    promql_expr_test:
      - expr: max by (incident) (ALERTS_FOR_STATE{alertname="LatentwatchTrafficDrift"})
        eval_time: 15m
        exp_samples:
          - {labels: '{incident="a1"}', value: 0}
          - {labels: '{incident="a2"}', value: 300}
      - expr: max by (incident) (ALERTS_FOR_STATE{alertname="LatentwatchTrafficDrift"})
        eval_time: 25m
        exp_samples:
          - {labels: '{incident="a1"}', value: 0}
      - expr: group by (incident) (max_over_time(ALERTS{alertname="LatentwatchTrafficDrift"}[1h]))
        eval_time: 25m
        exp_samples:
          - {labels: '{incident="a1"}', value: 1}
          - {labels: '{incident="a2"}', value: 1}
  - name: an incident that begins as another ends is not taken for it
    interval: 1m
    input_series:
      - {series: 'latentwatch_drift_level{model_name="m",kind="traffic",instance="a"}', values: 2x20}
      - {series: 'latentwatch_incident_level{model_name="m",kind="traffic",app="shop",incident="first",instance="a"}', values: 2x4 stale}
      - {series: 'latentwatch_incident_level{model_name="m",kind="traffic",app="shop",incident="second",instance="a"}', values: _x5 2x15}
    promql_expr_test:
      - expr: max by (incident) (ALERTS_FOR_STATE{alertname="LatentwatchTrafficDrift"})
        eval_time: 15m
        exp_samples:
          - {labels: '{incident="second"}', value: 300}
  - name: an incident of one sidecar waits 15 minutes for the pod that replaces it
    interval: 1m
    input_series:
      - {series: 'latentwatch_drift_level{model_name="m",kind="traffic",instance="a"}', values: 2x4 stale}
      - {series: 'latentwatch_incident_level{model_name="m",kind="traffic",app="shop",incident="a1",instance="a"}', values: 2x4 stale}
      - {series: 'latentwatch_drift_level{model_name="m",kind="traffic",instance="b"}', values: 0x40}
    promql_expr_test:
      - expr: max by (incident) (ALERTS_FOR_STATE{alertname="LatentwatchTrafficDrift"})
        eval_time: 18m
        exp_samples:
          - {labels: '{incident="a1"}', value: 0}
      - expr: max by (incident) (ALERTS_FOR_STATE{alertname="LatentwatchTrafficDrift"})
        eval_time: 26m
        exp_samples: []
  - name: a pod that has only inherited an incident is not said to differ
    interval: 1m
    input_series:
      - {series: 'latentwatch_drift_level{namespace="inherited",model_name="m",instance="a",pod="a",kind="model"}', values: 2x5}
      - {series: 'latentwatch_drift_level{namespace="inherited",model_name="m",instance="b",pod="b",kind="model"}', values: 0x5}
      - {series: 'latentwatch_drift_level{namespace="inherited",model_name="m",instance="c",pod="c",kind="model"}', values: 0x5}
      - {series: 'latentwatch_incident_onset_timestamp_seconds{namespace="inherited",model_name="m",instance="a",pod="a",kind="model",incident="i"}', values: 100x5}
      - {series: 'process_start_time_seconds{namespace="inherited",instance="a"}', values: 200x5}
      - {series: 'latentwatch_drift_score{namespace="inherited",model_name="m",instance="a",pod="a",signal="model"}', values: 0.2x5}
      - {series: 'latentwatch_drift_level{namespace="confirmed",model_name="m",instance="a",pod="a",kind="model"}', values: 2x5}
      - {series: 'latentwatch_drift_level{namespace="confirmed",model_name="m",instance="b",pod="b",kind="model"}', values: 0x5}
      - {series: 'latentwatch_drift_level{namespace="confirmed",model_name="m",instance="c",pod="c",kind="model"}', values: 0x5}
      - {series: 'latentwatch_incident_onset_timestamp_seconds{namespace="confirmed",model_name="m",instance="a",pod="a",kind="model",incident="i"}', values: 100x5}
      - {series: 'process_start_time_seconds{namespace="confirmed",instance="a"}', values: 200x5}
      - {series: 'latentwatch_drift_score{namespace="confirmed",model_name="m",instance="a",pod="a",signal="model"}', values: 3x5}
    promql_expr_test:
      - expr: count by (namespace) (ALERTS{alertname="LatentwatchPodDiffers"})
        eval_time: 5m
        exp_samples:
          - {labels: '{namespace="confirmed"}', value: 1}
  - name: a standby is no outage, but a pair without a leader is, and so is a shared monitor that has gone
    interval: 1m
    input_series:
      - {series: 'latentwatch_build_info{namespace="pair",instance="a"}', values: 1x40}
      - {series: 'latentwatch_leader{namespace="pair",instance="a"}', values: 1x40}
      - {series: 'latentwatch_build_info{namespace="pair",instance="b"}', values: 1x40}
      - {series: 'latentwatch_leader{namespace="pair",instance="b"}', values: 0x40}
      - {series: 'latentwatch_build_info{namespace="leaderless",instance="a"}', values: 1x40}
      - {series: 'latentwatch_leader{namespace="leaderless",instance="a"}', values: 0x40}
      - {series: 'latentwatch_build_info{namespace="leaderless",instance="b"}', values: 1x40}
      - {series: 'latentwatch_leader{namespace="leaderless",instance="b"}', values: 0x40}
      - {series: 'latentwatch_build_info{namespace="gone",instance="c",pod="p"}', values: 1x5 stale}
      - {series: 'latentwatch_tap_info{namespace="gone",instance="c",pod="p",source_pod="vllm",model_name="m"}', values: 1x5 stale}
      - {series: 'latentwatch_build_info{namespace="sidecar",instance="c",pod="p"}', values: 1x5 stale}
      - {series: 'latentwatch_tap_info{namespace="sidecar",instance="c",pod="p",source_pod="p",model_name="m"}', values: 1x5 stale}
      - {series: 'latentwatch_credentials_failed{namespace="bad file",file="tls"}', values: 1x40}
      - {series: 'latentwatch_rejected_total{namespace="rotated",reason="unauthenticated"}', values: 0x9 40x30}
    promql_expr_test:
      - expr: count by (alertname, namespace) (ALERTS{alertstate="firing"})
        eval_time: 35m
        exp_samples:
          - {labels: '{alertname="LatentwatchAbsent",namespace="leaderless"}', value: 1}
          - {labels: '{alertname="LatentwatchAbsent",namespace="gone"}', value: 1}
          - {labels: '{alertname="LatentwatchMonitorFailing",namespace="bad file"}', value: 1}
  - name: broken answers page, and other sampling settings only warn
    interval: 1m
    input_series:
      - {series: 'latentwatch_drift_level{model_name="m",kind="answers",instance="a"}', values: 2x5}
      - {series: 'latentwatch_incident_level{model_name="m",kind="answers",app="shop",incident="l",instance="a",label="loop"}', values: 2x5}
      - {series: 'latentwatch_incident_level{model_name="m",kind="answers",app="shop",incident="s",instance="a",label="sampling settings"}', values: 2x5}
    promql_expr_test:
      - expr: count by (label, severity) (ALERTS{alertname="LatentwatchAnswers"})
        eval_time: 2m
        exp_samples:
          - {labels: '{label="loop",severity="critical"}', value: 1}
          - {labels: '{label="sampling settings",severity="warning"}', value: 1}
