# Prometheus rules for latentwatch; docs/runbooks.md says what to do about each alert. deploy/alerts.yaml links here.
# The monitor raises an incident to level 2 only once it has persisted, so the drift rules need no `for` of their own.
# Each such incident is one alert, with the labels `incident`, `app` and `label`, and the annotation `incident_url`.
# The kinds prompt, mix and deep raise none.
groups:
  - name: latentwatch-drift
    rules:
      # One verdict for each model, from one monitor or from many sidecars: 0 quiet, 1 notice, 2 alert.
      - record: model:latentwatch_drift_level:max
        expr: max by (namespace, model_name) (latentwatch_drift_level)
      # The share of a model's monitors that have an incident of each kind open.
      - record: model_kind:latentwatch_findings:ratio
        expr: avg by (namespace, model_name, adapter, role, kind) (latentwatch_drift_level >= bool 1)
      # A shared monitor compares its pods itself. A sidecar's pod differs when it alerts and most others are quiet.
      - record: pod:latentwatch_differs:max
        expr: |
          max by (namespace, model_name, source_pod) (
            latentwatch_pod_score >= 1 and ignoring (source_pod, kind) latentwatch_drift_level{kind="pod"} == 2
            or label_replace(
              clamp_max(latentwatch_drift_level{kind=~"traffic|profile|model", pod!=""} == 2, 1)
              and on (namespace, model_name, adapter, role, kind) model_kind:latentwatch_findings:ratio < 0.5,
              "source_pod", "$1", "pod", "(.*)"
            )
          )
      # The alerts that have no incident series: those of release 0.1.0, and those beyond the limit of series.
      - record: kind:latentwatch_unlisted_alert:level
        expr: |
          latentwatch_drift_level == 2 unless ignoring (incident, app, exported_app, label) latentwatch_incident_level == 2
          or latentwatch_drift_level == 2 and ignoring (level) latentwatch_incidents_left_out{level="alert"} > 0
      # One series for each alert. Its value is the incident's share, or else its app's, or else 1.
      # Where the scrape gives its targets a label `app`, the monitor's arrives as `exported_app`.
      - record: incident:latentwatch_alert_share:max
        expr: |
          max by (namespace, model_name, adapter, kind, app, label, incident) (
            label_replace(
              latentwatch_incident_share_ratio and latentwatch_incident_level == 2
              or (latentwatch_incident_level == 2) / 2
                * ignoring (incident, kind, label) group_left () max without (app_id) (latentwatch_app_share_ratio)
              or (latentwatch_incident_level == 2) / 2,
              "app", "$1", "exported_app", "(.+)"
            )
          )
          or max by (namespace, model_name, adapter, kind) (
            latentwatch_drift_share_ratio and kind:latentwatch_unlisted_alert:level
          )
      - alert: LatentwatchTrafficDrift
        expr: max without (kind) (incident:latentwatch_alert_share:max{kind="traffic"})
        keep_firing_for: 5m
        labels: {severity: warning}
        annotations:
          summary: >-
            About {{ $value | humanizePercentage }} of the requests to {{ $labels.model_name }} are unlike its
            baseline{{ with $labels.app }}, in the app {{ . }}{{ end }}.
          description: &incident >-
            {{ with and $labels.incident
            (printf "floor(latentwatch_incident_onset_timestamp_seconds{incident=%q})" $labels.incident | query) -}}
            {{ $one := first . }}It began at {{ $one.Value | humanizeTimestamp }}{{ with $one.Labels.label }} ({{ . }}){{ end }}.
            `latentwatch incidents show {{ $labels.incident }}`{{ with $one.Labels.pod }}, in the pod {{ . }},{{ end }}
            gives the details, and how to accept or reject it.
            {{- else }}`latentwatch status` gives the onset, the pods and typical request ids.{{ end }}
          incident_url: &link >-
            {{ with and $labels.incident
            (printf "latentwatch_page_info and on (job, instance) latentwatch_incident_level{incident=%q}" $labels.incident | query) -}}
            {{ (first .).Labels.url }}/incidents/{{ $labels.incident }}{{ end }}
          runbook_url: docs/runbooks.md#latentwatchtrafficdrift
      - alert: LatentwatchAttack
        expr: max without (kind) (incident:latentwatch_alert_share:max{kind="attack"})
        keep_firing_for: 5m
        labels: {severity: warning}
        annotations:
          summary: >-
            About {{ $value | humanizePercentage }} of the requests to {{ $labels.model_name }} look like an
            attack{{ with $labels.label }} ({{ . }}){{ end }}{{ with $labels.app }}, in the app {{ . }}{{ end }}.
          description: *incident
          incident_url: *link
          runbook_url: docs/runbooks.md#latentwatchattack
      - alert: LatentwatchProfileOutOfBand
        expr: |
          max without (kind) (incident:latentwatch_alert_share:max{kind="profile", incident!=""})
          or max by (namespace, model_name, adapter) (
            latentwatch_drift_score{signal=~"entropy_floor|effective_rank|participation_ratio"}
            and ignoring (signal, kind) kind:latentwatch_unlisted_alert:level{kind="profile"}
            or clamp_max(kind:latentwatch_unlisted_alert:level{kind="profile"}, 1) # after a restart there are no scores yet
          )
        keep_firing_for: 5m
        labels: {severity: warning}
        annotations:
          summary: >-
            The entropy floor or a rank of {{ $labels.model_name }}
            {{ if $labels.incident }}is outside its band for {{ $value | humanizePercentage }} of its
            requests{{ with $labels.app }}, in the app {{ . }}{{ end }}.
            {{- else }}has been {{ $value | printf "%.1f" }} times as far from its baseline as its band allows.{{ end }}
          description: *incident
          incident_url: *link
          runbook_url: docs/runbooks.md#latentwatchprofileoutofband
      - alert: LatentwatchFlood
        expr: max without (kind) (incident:latentwatch_alert_share:max{kind="flood"})
        keep_firing_for: 5m
        labels: {severity: warning}
        annotations:
          summary: >-
            About {{ $value | humanizePercentage }} of the requests to {{ $labels.model_name }} are copies of
            one{{ with $labels.app }}, in the app {{ . }}{{ end }}.
          description: *incident
          incident_url: *link
          runbook_url: docs/runbooks.md#latentwatchflood
      # Its value is of all the model's monitors together.
      - alert: LatentwatchModelChanged
        expr: |
          group without (kind) (incident:latentwatch_alert_share:max{kind="model"})
          * on (namespace, model_name, adapter) group_left () (
            sum by (namespace, model_name, adapter) (
              latentwatch_drift_share_ratio{kind="model"} and latentwatch_drift_level{kind="model"} == 2
            )
            / count by (namespace, model_name, adapter) (latentwatch_drift_level{kind="model"})
          )
        keep_firing_for: 5m
        labels: {severity: critical}
        annotations:
          summary: >-
            On about {{ $value | humanizePercentage }} of its engines, {{ $labels.model_name }} gives other states for the
            same prompts: its weights, quantisation or chat template changed.
          description: *incident
          incident_url: *link
          runbook_url: docs/runbooks.md#latentwatchmodelchanged
      - alert: LatentwatchPodDiffers
        expr: |
          topk by (namespace, model_name) (5,
            max by (namespace, model_name, source_pod, incident, label) (
              (latentwatch_pod_score >= 1) * ignoring (source_pod, kind, incident, label) group_left (incident, label)
              topk without (incident, label) (1, latentwatch_incident_level{kind="pod"} == 2) / 2
            )
            or on (namespace, model_name, source_pod) pod:latentwatch_differs:max
          )
        keep_firing_for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The pod {{ $labels.source_pod }} is at least {{ $value | printf \"%.1f\" }} times as far from the other pods of {{ $labels.model_name }} as is allowed."
          description: *incident
          incident_url: *link
          runbook_url: docs/runbooks.md#latentwatchpoddiffers
      - alert: LatentwatchNonFiniteStates
        expr: sum by (namespace, model_name) (increase(latentwatch_non_finite_total[10m])) > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.model_name }} gave NaN or infinity for about {{ $value | printf \"%.0f\" }} sampled requests in 10 minutes."
          description: "Those requests probably got broken answers."
          runbook_url: docs/runbooks.md#latentwatchnonfinitestates
  - name: latentwatch-health
    rules:
      - record: monitor:latentwatch_scraped:group
        expr: group by (job, instance) (latentwatch_build_info)
      - record: model:latentwatch_known:group
        expr: group by (model_name) (latentwatch_stream_state or latentwatch_tap_info)
      # A tap that says so; or an engine that serves while there is no tap for a model that had one, in its own pod's
      # sidecar, or anywhere; or more engines than taps.
      # A model that latentwatch was never meant to watch is left alone.
      - alert: LatentwatchBlind
        expr: |
          count by (namespace, model_name) (
            latentwatch_tap_info{state=~"blind|off"} unless on (namespace, instance) latentwatch_unwatched{cause="stale"}
            or rate(vllm:generation_tokens_total[5m]) > 0
              and on (model_name) max_over_time(model:latentwatch_known:group[1d])
              unless on (model_name) latentwatch_tap_info{state!="dead"}
            or rate(vllm:generation_tokens_total[5m]) > 0
              and on (namespace, pod) (latentwatch_build_info{pod!=""} unless on (instance) latentwatch_tap_info{state!="dead"})
            or rate(vllm:generation_tokens_total[5m]) > 0
              and on () latentwatch_build_info
              unless on () latentwatch_tap_info
          )
          or count by (namespace, model_name) (group by (namespace, model_name, pod, engine) (vllm:generation_tokens_total))
            - count by (namespace, model_name) (latentwatch_tap_info{state!="dead"}) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} engines serve {{ $labels.model_name }}, but no samples arrive from them."
          description: "`latentwatch doctor` finds the cause."
          runbook_url: docs/runbooks.md#latentwatchblind
      - alert: LatentwatchDropping
        expr: |
          sum by (namespace, model_name) (rate(latentwatch_tap_dropped_total{cause!~"aborted|too_many_adapters"}[10m]))
          / sum by (namespace, model_name) (rate(latentwatch_tap_sampled_total[10m])) > 0.2
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The taps of {{ $labels.model_name }} lose {{ $value | humanizePercentage }} of their samples."
          description: "The label `cause` of latentwatch_tap_dropped_total says why."
          runbook_url: docs/runbooks.md#latentwatchdropping
      - alert: LatentwatchBaselineMismatch
        expr: count by (namespace, model_name, adapter) (latentwatch_stream_state{state="mismatch"} == 1)
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} streams of {{ $labels.model_name }} are not being watched: no baseline fits them."
          description: >-
            {{ range printf "group by (cause) (latentwatch_unwatched{namespace=%q, model_name=%q, adapter=%q, cause=~'baseline_.*|layout'})"
            $labels.namespace $labels.model_name $labels.adapter | query }}The cause is {{ .Labels.cause }}. {{ end -}}
            `latentwatch status` names the difference.
          runbook_url: docs/runbooks.md#latentwatchbaselinemismatch
      # Every cause but those of a refused baseline, which the rule above has; and adapters that a tap does not sample.
      # A single fault shows for 10 minutes, and so does not page. Nor do signatures whose build is advancing.
      - alert: LatentwatchUnwatched
        expr: |
          count by (namespace, model_name, cause) (
            latentwatch_unwatched unless (
              latentwatch_unwatched{cause=~"baseline_.*|layout"}
              and ignoring (cause, state) latentwatch_stream_state{state="mismatch"} == 1
              or latentwatch_unwatched{cause="signatures"}
              and on (namespace, model_name) changes(latentwatch_signature_build_ratio[5m]) > 0
            )
            or increase(latentwatch_tap_dropped_total{cause="too_many_adapters"}[1h]) > 0
          )
        for: 15m
        labels:
          severity: '{{ if eq $labels.cause "mostly_accepted" }}info{{ else }}warning{{ end }}'
        annotations:
          summary: >-
            {{ $value }} {{ if eq $labels.cause "too_many_adapters" }}engines{{ else }}streams{{ end }} of
            {{ $labels.model_name }} are not fully watched: {{ $labels.cause }}.
          description: "`latentwatch doctor` gives the details and the fix."
          runbook_url: docs/runbooks.md#latentwatchunwatched
      - alert: LatentwatchBaselineMissing
        expr: |
          count by (namespace, model_name) (latentwatch_requests_total{adapter=""} > 0)
          unless on (namespace, model_name) latentwatch_baseline_info{adapter=""}
        for: 2d
        labels: {severity: info}
        annotations:
          summary: "{{ $value }} streams of {{ $labels.model_name }} have had no baseline for two days, so their traffic cannot alert."
          description: "`latentwatch status` shows how far learning has come."
          runbook_url: docs/runbooks.md#latentwatchbaselinemissing
      - alert: LatentwatchMonitorFailing
        expr: |
          sum by (namespace) (
            latentwatch_baseline_load_failed == 1
            or max without (stage) (latentwatch_signatures_failed) == 1
            or max without (stage) (increase(latentwatch_errors_total[10m]) > bool 0) == 1
            or (increase(latentwatch_restarts_total[30m]) > bool 2) == 1
          )
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} monitors keep failing or restarting."
          description: "Serving is not affected. `latentwatch doctor` and their logs give the cause."
          runbook_url: docs/runbooks.md#latentwatchmonitorfailing
      - alert: LatentwatchAbsent
        expr: |
          count by (namespace) (
            max_over_time(latentwatch_supervisor_down[2m]) # it is silent while it tries again
            or up == 0 and on (job, instance) max_over_time(monitor:latentwatch_scraped:group[1d])
          )
          or on () absent(latentwatch_build_info)
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} latentwatch monitors have been down for 10 minutes."
          description: "Serving is not affected, but is not being watched."
          runbook_url: docs/runbooks.md#latentwatchabsent
