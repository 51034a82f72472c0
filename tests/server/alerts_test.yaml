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
      - {series: 'latentwatch_drift_level{model_name="restarted",kind="profile"}', values: 2x40}
      - {series: 'latentwatch_drift_level{model_name="bad",kind="pod"}', values: 2x40}
      - {series: 'latentwatch_pod_score{model_name="bad",source_pod="a"}', values: 2x40}
      - {series: 'latentwatch_pod_score{model_name="bad",source_pod="b"}', values: 0.1x40}
      - {series: 'latentwatch_drift_level{model_name="good",kind="pod"}', values: 1x40}
      - {series: 'latentwatch_pod_score{model_name="good",source_pod="a"}', values: 2x40}
      - {series: 'latentwatch_errors_total{stage="canary"}', values: 0x9 1x30}
      - {series: 'latentwatch_restarts_total', values: 0x9 1x30}
      - {series: 'latentwatch_baseline_load_failed', values: 0x40}
      - {series: 'vllm:generation_tokens_total{model_name="unwatched"}', values: 0+100x40}
      - {series: 'vllm:generation_tokens_total{model_name="forgotten"}', values: 0+100x40}
      - {series: 'latentwatch_tap_info{model_name="forgotten",state="dead"}', values: 1x5}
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
          - {labels: '{alertname="LatentwatchProfileOutOfBand",model_name="restarted"}', value: 1}
          - {labels: '{alertname="LatentwatchPodDiffers",model_name="bad"}', value: 1}
          - {labels: '{alertname="LatentwatchBlind",model_name="forgotten"}', value: 1}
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
              incident_url: ""
              runbook_url: docs/runbooks.md#latentwatchtrafficdrift
  - interval: 1m
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="LatentwatchAbsent"}', value: 1}
  - name: sidecars
    interval: 1m
    input_series:
      # In "one", pod a alerts alone. In "all", its peers have notices too.
      - {series: 'latentwatch_drift_level{namespace="one",model_name="m",kind="traffic",pod="a"}', values: 2x60}
      - {series: 'latentwatch_drift_level{namespace="one",model_name="m",kind="traffic",pod="b"}', values: 0x60}
      - {series: 'latentwatch_drift_level{namespace="one",model_name="m",kind="traffic",pod="c"}', values: 0x60}
      - {series: 'latentwatch_drift_level{namespace="all",model_name="m",kind="traffic",pod="a"}', values: 2x60}
      - {series: 'latentwatch_drift_level{namespace="all",model_name="m",kind="traffic",pod="b"}', values: 1x60}
      - {series: 'latentwatch_drift_level{namespace="all",model_name="m",kind="traffic",pod="c"}', values: 1x60}
      # Both pods serve, but the tap in "untapped" never connected.
      - {series: 'latentwatch_build_info{namespace="tapped",pod="a",instance="1"}', values: 1x60}
      - {series: 'latentwatch_tap_info{namespace="tapped",model_name="m",pod="a",instance="1",state="active"}', values: 1x60}
      - {series: 'vllm:generation_tokens_total{namespace="tapped",model_name="m",pod="a"}', values: 0+9x60}
      - {series: 'latentwatch_build_info{namespace="untapped",pod="a",instance="2"}', values: 1x60}
      - {series: 'vllm:generation_tokens_total{namespace="untapped",model_name="m",pod="a"}', values: 0+9x60}
      # A shared monitor with one tap, and two pods.
      - {series: 'latentwatch_tap_info{namespace="partly",model_name="m",state="active"}', values: 1x60}
      - {series: 'vllm:generation_tokens_total{namespace="partly",model_name="m",pod="a"}', values: 0+9x60}
      - {series: 'vllm:generation_tokens_total{namespace="partly",model_name="m",pod="b"}', values: 0+9x60}
      - {series: 'vllm:generation_tokens_total{namespace="tapped",model_name="m",pod="a",job="twice"}', values: 0+9x60}
      - {series: 'latentwatch_errors_total{namespace="erring",stage="write"}', values: 0+1x60}
      - {series: 'latentwatch_restarts_total{namespace="crashing"}', values: 0+1x60}
      - {series: 'latentwatch_baseline_load_failed{namespace="stale"}', values: 1x60}
      - {series: 'latentwatch_supervisor_down{namespace="misconfigured",cause="bad_setting"}', values: 1x60}
      - {series: 'latentwatch_build_info{namespace="silent",instance="3"}', values: 1x5}
      - {series: 'up{namespace="silent",instance="3"}', values: 1x5 0x55}
      - {series: 'up{namespace="unrelated",instance="4"}', values: 0x60}
    promql_expr_test:
      - expr: count by (alertname, namespace, source_pod) (ALERTS{alertstate="firing"})
        eval_time: 50m
        exp_samples:
          - {labels: '{alertname="LatentwatchPodDiffers",namespace="one",source_pod="a"}', value: 1}
          - {labels: '{alertname="LatentwatchBlind",namespace="untapped"}', value: 1}
          - {labels: '{alertname="LatentwatchBlind",namespace="partly"}', value: 1}
          - {labels: '{alertname="LatentwatchMonitorFailing",namespace="erring"}', value: 1}
          - {labels: '{alertname="LatentwatchMonitorFailing",namespace="crashing"}', value: 1}
          - {labels: '{alertname="LatentwatchMonitorFailing",namespace="stale"}', value: 1}
          - {labels: '{alertname="LatentwatchAbsent",namespace="misconfigured"}', value: 1}
          - {labels: '{alertname="LatentwatchAbsent",namespace="silent"}', value: 1}
  - name: a monitor that no tap ever reached
    interval: 1m
    input_series:
      - {series: 'latentwatch_build_info', values: 1x30}
      - {series: 'vllm:generation_tokens_total{model_name="m"}', values: 0+9x30}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="LatentwatchBlind"}', value: 1}
  - name: each cause of going unwatched pages once
    interval: 1m
    input_series:
      - {series: 'latentwatch_build_info', values: 1x30}
      - {series: 'latentwatch_unwatched{model_name="m",instance="1",cause="stale"}', values: 1x30}
      - {series: 'latentwatch_unwatched{model_name="m",instance="1",cause="too_many_streams"}', values: 1x30}
      - {series: 'latentwatch_unwatched{model_name="m",instance="1",cause="memory"}', values: 1x30}
      - {series: 'latentwatch_unwatched{model_name="m",instance="1",cause="fit_failed"}', values: 1x30}
      - {series: 'latentwatch_unwatched{model_name="m",instance="1",cause="disk"}', values: 1x30}
      - {series: 'latentwatch_unwatched{model_name="m",instance="1",cause="fault"}', values: 1x30}
      - {series: 'latentwatch_unwatched{model_name="m",instance="1",cause="canaries_incomplete"}', values: 1x30}
      - {series: 'latentwatch_unwatched{model_name="m",instance="1",cause="mostly_accepted"}', values: 1x30}
      - {series: 'latentwatch_unwatched{model_name="m",instance="1",cause="canaries_cache"}', values: 1x30}
      - {series: 'latentwatch_tap_info{model_name="m",instance="1",state="blind"}', values: 1x30}
      - {series: 'latentwatch_unwatched{model_name="damaged",cause="baseline_damaged"}', values: 1x30}
      - {series: 'latentwatch_stream_state{model_name="damaged",state="mismatch"}', values: 1x30}
      - {series: 'latentwatch_unwatched{model_name="other",cause="baseline_mismatch"}', values: 1x30}
      - {series: 'latentwatch_stream_state{model_name="other",state="mismatch"}', values: 1x30}
      - {series: 'latentwatch_unwatched{model_name="layers",cause="layout"}', values: 1x30}
      - {series: 'latentwatch_stream_state{model_name="layers",state="mismatch"}', values: 1x30}
      - {series: 'latentwatch_unwatched{model_name="layers",cause="disk"}', values: 1x30}
      - {series: 'latentwatch_unwatched{model_name="once",cause="fault"}', values: _x9 1x10 stale}
      - {series: 'latentwatch_unwatched{model_name="m",cause="too_many_adapters"}', values: 1x30}
      - {series: 'latentwatch_unwatched_advice{cause="canaries_cache"}', values: 1x30}
    promql_expr_test:
      - expr: count by (alertname, model_name, cause, severity) (ALERTS{alertstate="firing"})
        eval_time: 19m
        exp_samples:
          - {labels: '{alertname="LatentwatchUnwatched",model_name="m",cause="stale",severity="warning"}', value: 1}
          - {labels: '{alertname="LatentwatchUnwatched",model_name="m",cause="too_many_streams",severity="warning"}', value: 1}
          - {labels: '{alertname="LatentwatchUnwatched",model_name="m",cause="memory",severity="warning"}', value: 1}
          - {labels: '{alertname="LatentwatchUnwatched",model_name="m",cause="fit_failed",severity="warning"}', value: 1}
          - {labels: '{alertname="LatentwatchUnwatched",model_name="m",cause="disk",severity="warning"}', value: 1}
          - {labels: '{alertname="LatentwatchUnwatched",model_name="m",cause="fault",severity="warning"}', value: 1}
          - {labels: '{alertname="LatentwatchUnwatched",model_name="m",cause="canaries_incomplete",severity="warning"}', value: 1}
          - {labels: '{alertname="LatentwatchUnwatched",model_name="m",cause="mostly_accepted",severity="warning"}', value: 1}
          - {labels: '{alertname="LatentwatchUnwatched",model_name="m",cause="too_many_adapters",severity="warning"}', value: 1}
          - {labels: '{alertname="LatentwatchUnwatched",model_name="layers",cause="disk",severity="warning"}', value: 1}
          - {labels: '{alertname="LatentwatchBaselineMismatch",model_name="damaged",severity="warning"}', value: 1}
          - {labels: '{alertname="LatentwatchBaselineMismatch",model_name="other",severity="warning"}', value: 1}
          - {labels: '{alertname="LatentwatchBaselineMismatch",model_name="layers",severity="warning"}', value: 1}
      - expr: count by (cause) (ALERTS{alertname="LatentwatchCoverageAdvice", alertstate="pending"})
        eval_time: 19m
        exp_samples: [{labels: '{cause="canaries_cache"}', value: 1}]
  - name: the cause is in the text
    interval: 1m
    input_series:
      - {series: 'latentwatch_unwatched{model_name="a\"b",cause="baseline_damaged"}', values: 1x30}
      - {series: 'latentwatch_stream_state{model_name="a\"b",state="mismatch"}', values: 1x30}
      - {series: 'latentwatch_unwatched{model_name="m",adapter="a",cause="memory"}', values: 1x30}
      - {series: 'latentwatch_unwatched{model_name="m",adapter="b",cause="memory"}', values: 1x30}
    alert_rule_test:
      - alertname: LatentwatchBaselineMismatch
        eval_time: 20m
        exp_alerts:
          - exp_labels: {model_name: a"b, severity: warning}
            exp_annotations:
              summary: '1 streams of a"b are not being watched: no baseline fits them.'
              description: The cause is baseline_damaged. `latentwatch status` names the difference.
              runbook_url: docs/runbooks.md#latentwatchbaselinemismatch
      - alertname: LatentwatchUnwatched
        eval_time: 20m
        exp_alerts:
          - exp_labels: {model_name: m, cause: memory, severity: warning}
            exp_annotations:
              summary: "2 streams of m are not fully watched: memory."
              description: "`latentwatch doctor` gives the details and the fix."
              runbook_url: docs/runbooks.md#latentwatchunwatched
  - name: each incident is one alert
    interval: 1m
    input_series:
      - {series: 'latentwatch_build_info', values: 1x20}
      - {series: 'latentwatch_drift_level{model_name="m",kind="traffic"}', values: 2x20}
      - {series: 'latentwatch_drift_share_ratio{model_name="m",kind="traffic"}', values: 0.2x20}
      - {series: 'latentwatch_incident_level{model_name="m",kind="traffic",incident="t1",app="shop"}', values: 2x20}
      - {series: 'latentwatch_incident_share_ratio{model_name="m",kind="traffic",incident="t1",app="shop"}', values: 0.05x20}
      - {series: 'latentwatch_incident_onset_timestamp_seconds{model_name="m",kind="traffic",incident="t1",app="shop"}', values: 1772366400.5x20}
      - {series: 'latentwatch_incident_level{model_name="m",kind="traffic",incident="t2",app="app-1",label="new app"}', values: 2x20}
      - {series: 'latentwatch_incident_share_ratio{model_name="m",kind="traffic",incident="t2",app="app-1",label="new app"}', values: 0.2x20}
      - {series: 'latentwatch_incident_onset_timestamp_seconds{model_name="m",kind="traffic",incident="t2",app="app-1",label="new app"}', values: 1772366400.5x20}
      - {series: 'latentwatch_incident_level{model_name="m",kind="traffic",incident="t3",app="shop"}', values: 1x20}
      - {series: 'latentwatch_incident_share_ratio{model_name="m",kind="traffic",incident="t3",app="shop"}', values: 0.02x20}
      - {series: 'latentwatch_drift_level{model_name="m",kind="prompt"}', values: 1x20}
      - {series: 'latentwatch_drift_share_ratio{model_name="m",kind="prompt"}', values: 0.3x20}
      - {series: 'latentwatch_incident_level{model_name="m",kind="prompt",incident="e1",app="help"}', values: 1x20}
      - {series: 'latentwatch_incident_share_ratio{model_name="m",kind="prompt",incident="e1",app="help"}', values: 0.3x20}
      - {series: 'latentwatch_drift_level{model_name="m",kind="profile"}', values: 2x20}
      - {series: 'latentwatch_incident_level{model_name="m",kind="profile",incident="p1",app="help"}', values: 2x20}
      - {series: 'latentwatch_incident_onset_timestamp_seconds{model_name="m",kind="profile",incident="p1",app="help"}', values: 1772366400.5x20}
      - {series: 'latentwatch_app_share_ratio{model_name="m",app="help",app_id="a"}', values: 0.4x20}
      - {series: 'latentwatch_drift_level{model_name="m",kind="flood"}', values: 2x20}
      - {series: 'latentwatch_drift_share_ratio{model_name="m",kind="flood"}', values: 0.5x20}
      - {series: 'latentwatch_incident_level{model_name="m",kind="flood",incident="f1"}', values: 2x20}
      - {series: 'latentwatch_incident_share_ratio{model_name="m",kind="flood",incident="f1"}', values: 0.5x20}
      - {series: 'latentwatch_drift_level{model_name="m",kind="model"}', values: 2x20}
      - {series: 'latentwatch_drift_share_ratio{model_name="m",kind="model"}', values: 1x20}
      - {series: 'latentwatch_incident_level{model_name="m",kind="model",incident="m1"}', values: 2x20}
      - {series: 'latentwatch_incident_share_ratio{model_name="m",kind="model",incident="m1"}', values: 1x20}
      - {series: 'latentwatch_drift_level{model_name="m",kind="pod"}', values: 2x20}
      - {series: 'latentwatch_incident_level{model_name="m",kind="pod",incident="d1"}', values: 2x20}
      - {series: 'latentwatch_pod_score{model_name="m",source_pod="a"}', values: 3x20}
      # An alert beyond the limit of series; and only a notice beyond it.
      - {series: 'latentwatch_drift_level{model_name="full",kind="traffic"}', values: 2x20}
      - {series: 'latentwatch_drift_share_ratio{model_name="full",kind="traffic"}', values: 0.3x20}
      - {series: 'latentwatch_incident_level{model_name="full",kind="traffic",incident="u1",app="a"}', values: 2x20}
      - {series: 'latentwatch_incident_share_ratio{model_name="full",kind="traffic",incident="u1",app="a"}', values: 0.1x20}
      - {series: 'latentwatch_incidents_left_out{model_name="full",kind="traffic",level="alert"}', values: 2x20}
      - {series: 'latentwatch_drift_level{model_name="nearly",kind="traffic"}', values: 2x20}
      - {series: 'latentwatch_drift_share_ratio{model_name="nearly",kind="traffic"}', values: 0.1x20}
      - {series: 'latentwatch_incident_level{model_name="nearly",kind="traffic",incident="n1",app="a"}', values: 2x20}
      - {series: 'latentwatch_incident_share_ratio{model_name="nearly",kind="traffic",incident="n1",app="a"}', values: 0.1x20}
      - {series: 'latentwatch_incidents_left_out{model_name="nearly",kind="traffic",level="notice"}', values: 2x20}
      # Sidecars, of which one is of release 0.1.0.
      - {series: 'latentwatch_drift_level{model_name="fleet",kind="traffic",instance="old"}', values: 2x20}
      - {series: 'latentwatch_drift_share_ratio{model_name="fleet",kind="traffic",instance="old"}', values: 0.1x20}
      - {series: 'latentwatch_drift_level{model_name="fleet",kind="traffic",instance="1"}', values: 2x20}
      - {series: 'latentwatch_drift_share_ratio{model_name="fleet",kind="traffic",instance="1"}', values: 0.1x20}
      - {series: 'latentwatch_incident_level{model_name="fleet",kind="traffic",incident="s1",app="a",instance="1"}', values: 2x20}
      - {series: 'latentwatch_incident_share_ratio{model_name="fleet",kind="traffic",incident="s1",app="a",instance="1"}', values: 0.1x20}
      - {series: 'latentwatch_incident_onset_timestamp_seconds{model_name="fleet",kind="traffic",incident="s1",app="a",instance="1"}', values: 100x20}
      - {series: 'latentwatch_drift_level{model_name="fleet",kind="traffic",instance="2"}', values: 2x20}
      - {series: 'latentwatch_drift_share_ratio{model_name="fleet",kind="traffic",instance="2"}', values: 0.1x20}
      - {series: 'latentwatch_incident_level{model_name="fleet",kind="traffic",incident="s2",app="a",instance="2"}', values: 2x20}
      - {series: 'latentwatch_incident_share_ratio{model_name="fleet",kind="traffic",incident="s2",app="a",instance="2"}', values: 0.1x20}
      # The scrape has a label `app` of its own.
      - {series: 'latentwatch_drift_level{model_name="clash",kind="traffic",app="vllm"}', values: 2x20}
      - {series: 'latentwatch_drift_share_ratio{model_name="clash",kind="traffic",app="vllm"}', values: 0.1x20}
      - {series: 'latentwatch_incident_level{model_name="clash",kind="traffic",incident="c1",app="vllm",exported_app="shop"}', values: 2x20}
      - {series: 'latentwatch_incident_share_ratio{model_name="clash",kind="traffic",incident="c1",app="vllm",exported_app="shop"}', values: 0.1x20}
    promql_expr_test:
      - expr: count by (alertname, model_name, app, incident) (ALERTS{alertstate="firing"})
        eval_time: 10m
        exp_samples:
          - {labels: '{alertname="LatentwatchTrafficDrift",model_name="m",app="shop",incident="t1"}', value: 1}
          - {labels: '{alertname="LatentwatchTrafficDrift",model_name="m",app="app-1",incident="t2"}', value: 1}
          - {labels: '{alertname="LatentwatchProfileOutOfBand",model_name="m",app="help",incident="p1"}', value: 1}
          - {labels: '{alertname="LatentwatchFlood",model_name="m",incident="f1"}', value: 1}
          - {labels: '{alertname="LatentwatchModelChanged",model_name="m",incident="m1"}', value: 1}
          - {labels: '{alertname="LatentwatchPodDiffers",model_name="m",incident="d1"}', value: 1}
          - {labels: '{alertname="LatentwatchTrafficDrift",model_name="full",app="a",incident="u1"}', value: 1}
          - {labels: '{alertname="LatentwatchTrafficDrift",model_name="full"}', value: 1}
          - {labels: '{alertname="LatentwatchTrafficDrift",model_name="nearly",app="a",incident="n1"}', value: 1}
          - {labels: '{alertname="LatentwatchTrafficDrift",model_name="fleet"}', value: 1}
          - {labels: '{alertname="LatentwatchTrafficDrift",model_name="fleet",app="a",incident="s1"}', value: 1}
          - {labels: '{alertname="LatentwatchTrafficDrift",model_name="clash",app="shop",incident="c1"}', value: 1}
    alert_rule_test:
      - alertname: LatentwatchProfileOutOfBand
        eval_time: 1m
        exp_alerts:
          - exp_labels: {model_name: m, app: help, incident: p1, severity: warning}
            exp_annotations:
              summary: The entropy floor or a rank of m is outside its band for 40% of its requests, in the app help.
              description: >-
                It began at 2026-03-01 12:00:00 +0000 UTC. `latentwatch incidents show p1` gives the details, and how to
                accept or reject it.
              incident_url: ""
              runbook_url: docs/runbooks.md#latentwatchprofileoutofband
  - name: renaming an app fires its own alert again, and no other
    interval: 1m
    input_series:
      - {series: 'latentwatch_drift_level{model_name="m",kind="traffic",pod="p"}', values: 2x20}
      - {series: 'latentwatch_drift_share_ratio{model_name="m",kind="traffic",pod="p"}', values: 0.2x20}
      - {series: 'latentwatch_incident_level{model_name="m",kind="traffic",incident="t1",app="app-1",pod="p"}', values: 2x4 stale}
      - {series: 'latentwatch_incident_share_ratio{model_name="m",kind="traffic",incident="t1",app="app-1",pod="p"}', values: 0.05x20}
      - {series: 'latentwatch_incident_level{model_name="m",kind="traffic",incident="t1",app="{{ x }}",pod="p",label="new app"}', values: _x5 2x15}
      - {series: 'latentwatch_incident_share_ratio{model_name="m",kind="traffic",incident="t1",app="{{ x }}",pod="p",label="new app"}', values: 0.05x20}
      - {series: 'latentwatch_incident_onset_timestamp_seconds{model_name="m",kind="traffic",incident="t1",app="{{ x }}",pod="p",label="new app"}', values: 1772366400.5x20}
      - {series: 'latentwatch_incident_level{model_name="m",kind="traffic",incident="t2",app="help",pod="p"}', values: 2x20}
      - {series: 'latentwatch_incident_share_ratio{model_name="m",kind="traffic",incident="t2",app="help",pod="p"}', values: 0.2x20}
    promql_expr_test:
      - expr: max by (app) (ALERTS_FOR_STATE{alertname="LatentwatchTrafficDrift"})
        eval_time: 12m
        exp_samples:
          - {labels: '{app="{{ x }}"}', value: 300}
          - {labels: '{app="help"}', value: 0}
  - name: the text has the share, the app, the onset and the pod
    interval: 1m
    input_series:
      - {series: 'latentwatch_drift_level{model_name="m",kind="traffic",pod="p"}', values: 2x20}
      - {series: 'latentwatch_drift_share_ratio{model_name="m",kind="traffic",pod="p"}', values: 0.05x20}
      - {series: 'latentwatch_incident_level{model_name="m",kind="traffic",incident="t1",app="{{ x }}",pod="p",label="new app"}', values: 2x20}
      - {series: 'latentwatch_incident_share_ratio{model_name="m",kind="traffic",incident="t1",app="{{ x }}",pod="p",label="new app"}', values: 0.05x20}
      - {series: 'latentwatch_incident_onset_timestamp_seconds{model_name="m",kind="traffic",incident="t1",app="{{ x }}",pod="p",label="new app"}', values: 1772366400.5x20}
    alert_rule_test:
      - alertname: LatentwatchTrafficDrift
        eval_time: 1m
        exp_alerts:
          - exp_labels: {model_name: m, app: "{{ x }}", label: new app, incident: t1, severity: warning}
            exp_annotations:
              summary: About 5% of the requests to m are unlike its baseline, in the app {{ x }}.
              description: >-
                It began at 2026-03-01 12:00:00 +0000 UTC (new app). `latentwatch incidents show t1`, in the pod p, gives
                the details, and how to accept or reject it.
              incident_url: ""
              runbook_url: docs/runbooks.md#latentwatchtrafficdrift
  - name: an attack has its app, its label and a link to its own monitor's page
    interval: 1m
    input_series:
      - {series: 'latentwatch_page_info{instance="1",namespace="other",url="http://other:9471"}', values: 1x20}
      - {series: 'latentwatch_page_info{instance="2",url="https://ops.example/lw"}', values: 1x20}
      - {series: 'latentwatch_drift_level{model_name="m",kind="attack",instance="2"}', values: 2x20}
      - {series: 'latentwatch_drift_share_ratio{model_name="m",kind="attack",instance="2"}', values: 0.0001x20}
      - {series: 'latentwatch_incident_level{model_name="m",kind="attack",incident="a1",instance="2",app="shop",label="{{ x }} <b>"}', values: 2x20}
      - {series: 'latentwatch_incident_share_ratio{model_name="m",kind="attack",incident="a1",instance="2",app="shop",label="{{ x }} <b>"}', values: 0.0001x20}
      - {series: 'latentwatch_incident_level{model_name="m",kind="attack",incident="a2",instance="2",app="shop",label="encoded"}', values: 1x20}
      - {series: 'latentwatch_incident_share_ratio{model_name="m",kind="attack",incident="a2",instance="2",app="shop",label="encoded"}', values: 0.0001x20}
      - {series: 'latentwatch_incident_onset_timestamp_seconds{model_name="m",kind="attack",incident="a1",instance="2",app="shop",label="{{ x }} <b>"}', values: 1772366400x20}
      - {series: 'latentwatch_drift_level{model_name="m",kind="pod",instance="2"}', values: 2x20}
      - {series: 'latentwatch_pod_score{model_name="m",source_pod="a",instance="2"}', values: 3x20}
      - {series: 'latentwatch_incident_level{model_name="m",kind="pod",incident="d1",instance="2",label="unknown"}', values: 2x20}
      - {series: 'latentwatch_incident_share_ratio{model_name="m",kind="pod",incident="d1",instance="2",label="unknown"}', values: 0.5x20}
    alert_rule_test:
      - alertname: LatentwatchAttack
        eval_time: 1m
        exp_alerts:
          - exp_labels: {model_name: m, app: shop, label: "{{ x }} <b>", incident: a1, severity: warning}
            exp_annotations:
              summary: About 0.01% of the requests to m look like an attack ({{ x }} <b>), in the app shop.
              description: >-
                It began at 2026-03-01 12:00:00 +0000 UTC ({{ x }} <b>). `latentwatch incidents show a1` gives the
                details, and how to accept or reject it.
              incident_url: https://ops.example/lw/incidents/a1
              runbook_url: https://ops.example/lw/runbooks#latentwatchattack
      - alertname: LatentwatchPodDiffers
        eval_time: 1m
        exp_alerts:
          - exp_labels: {model_name: m, source_pod: a, label: unknown, incident: d1, severity: warning}
            exp_annotations:
              summary: The pod a is at least 3.0 times as far from the other pods of m as is allowed.
              description: "`latentwatch status` gives the onset, the pods and typical request ids."
              incident_url: https://ops.example/lw/incidents/d1
              runbook_url: https://ops.example/lw/runbooks#latentwatchpoddiffers
  - name: a build of signatures pages only when it is stuck or fails
    interval: 1m
    input_series:
      - {series: 'latentwatch_build_info', values: 1x40}
      # One sidecar builds slowly, with a failure on the way, and another waits for it.
      - {series: 'latentwatch_unwatched{namespace="advancing",model_name="m",cause="signatures",instance="1"}', values: 1x40}
      - {series: 'latentwatch_unwatched{namespace="advancing",model_name="m",cause="signatures",instance="2"}', values: 1x40}
      - {series: 'latentwatch_signature_build_ratio{namespace="advancing",model_name="m",instance="1"}', values: 0+0.005x40}
      - {series: 'latentwatch_signatures_failed{namespace="advancing",stage="build"}', values: 0x9 1 0x30}
      - {series: 'latentwatch_unwatched{namespace="advancing",model_name="m",cause="disk"}', values: 1x40}
      - {series: 'latentwatch_unwatched{namespace="stuck",model_name="m",cause="signatures"}', values: 1x40}
      - {series: 'latentwatch_signature_build_ratio{namespace="stuck",model_name="m"}', values: 0.1x40}
      - {series: 'latentwatch_signatures_failed{namespace="failing",stage="build"}', values: 1x40}
      - {series: 'latentwatch_signatures_failed{namespace="failing",stage="files"}', values: 0x40}
    promql_expr_test:
      - expr: count by (alertname, namespace, cause) (ALERTS{alertstate="firing"})
        eval_time: 35m
        exp_samples:
          - {labels: '{alertname="LatentwatchUnwatched",namespace="advancing",cause="disk"}', value: 1}
          - {labels: '{alertname="LatentwatchUnwatched",namespace="stuck",cause="signatures"}', value: 1}
          - {labels: '{alertname="LatentwatchMonitorFailing",namespace="failing"}', value: 1}
