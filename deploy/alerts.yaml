# Prometheus alert rules for latentwatch. docs/runbooks.md says what to do about each.
# The monitor raises a finding to level 2 only once it has persisted, so the drift rules need no `for` of their own.
groups:
  - name: latentwatch-drift
    rules:
      - alert: LatentwatchTrafficDrift
        expr: |
          max by (model_name, adapter) (
            latentwatch_drift_share_ratio{kind="traffic"} and latentwatch_drift_level{kind="traffic"} == 2
          )
        keep_firing_for: 5m
        labels: {severity: warning}
        annotations:
          summary: "About {{ $value | humanizePercentage }} of the requests to {{ $labels.model_name }} are unlike its baseline."
          description: "`latentwatch status` gives the onset, the pods and typical request ids."
      - alert: LatentwatchProfileOutOfBand
        expr: |
          max by (model_name, adapter) (
            latentwatch_drift_score{signal=~"entropy_floor|effective_rank|participation_ratio"}
            and ignoring (signal, kind) latentwatch_drift_level{kind="profile"} == 2
          )
        keep_firing_for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The entropy floor or a rank of {{ $labels.model_name }} is {{ $value | printf \"%.1f\" }} times as far from its baseline as its band allows."
          description: "`latentwatch status` names the signals and layers, and which way they moved."
      - alert: LatentwatchFlood
        expr: |
          max by (model_name, adapter) (
            latentwatch_drift_share_ratio{kind="flood"} and latentwatch_drift_level{kind="flood"} == 2
          )
        keep_firing_for: 5m
        labels: {severity: warning}
        annotations:
          summary: "About {{ $value | humanizePercentage }} of the requests to {{ $labels.model_name }} are copies of one."
          description: "`latentwatch status` gives the ids of recent copies."
      - alert: LatentwatchModelChanged
        expr: |
          max by (model_name, adapter) (
            latentwatch_drift_share_ratio{kind="model"} and latentwatch_drift_level{kind="model"} == 2
          )
        keep_firing_for: 5m
        labels: {severity: critical}
        annotations:
          summary: "On {{ $value | humanizePercentage }} of its engines, {{ $labels.model_name }} gives other states for the same prompts."
          description: "Its weights, quantisation or chat template changed. `latentwatch status` names the pods and layers."
      - alert: LatentwatchNonFiniteStates
        expr: sum by (model_name) (increase(latentwatch_non_finite_total[10m])) > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.model_name }} gave NaN or infinity for about {{ $value | printf \"%.0f\" }} sampled requests in 10 minutes."
          description: "Those requests probably got broken answers."
  - name: latentwatch-health
    rules:
      - alert: LatentwatchBlind
        expr: |
          sum by (model_name) (rate(vllm:generation_tokens_total[10m])) > 0
          and on (model_name) count by (model_name) (latentwatch_stream_state{state="blind"} == 1)
          unless on (model_name) sum by (model_name) (rate(latentwatch_requests_total[10m])) > 0
          or count by (model_name) (latentwatch_tap_info{state=~"blind|off"})
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.model_name }} is being served, but the monitor gets no samples from some or all of it."
          description: "`latentwatch doctor` finds the cause."
      - alert: LatentwatchDropping
        expr: |
          sum by (model_name) (rate(latentwatch_tap_dropped_total{cause!~"aborted|too_many_adapters"}[10m]))
          / sum by (model_name) (rate(latentwatch_tap_sampled_total[10m])) > 0.2
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The taps of {{ $labels.model_name }} lose {{ $value | humanizePercentage }} of their samples."
          description: "The label `cause` of latentwatch_tap_dropped_total says why."
      - alert: LatentwatchBaselineMismatch
        expr: count by (model_name, adapter) (latentwatch_stream_state{state="mismatch"} == 1)
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.model_name }} is not being watched: no baseline fits it."
          description: "`latentwatch status` names the difference."
      - alert: LatentwatchAbsent
        expr: absent(latentwatch_build_info)
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Prometheus has scraped no latentwatch monitor for 10 minutes."
          description: "Serving is not affected, but nothing is watching it."
