# Prometheus rules for latentwatch; docs/runbooks.md says what to do about each alert. deploy/alerts.yaml links here.
# Every rule works within one namespace. Several read their own last result, so their order and their group matter.
# The monitor raises an incident to level 2 only once it has persisted, so the drift rules need no `for` of their own.
# Each such incident is one alert, with the labels `incident`, `app` and `label`, and the annotation `incident_url`.
# The kinds prompt, mix and deep raise none.
groups:
  - name: latentwatch-drift
    rules:
      # Which monitors and models there are, and which are missing.
      - record: monitor:latentwatch_scraped:group
        expr: |
          group by (namespace, job, instance) (
            latentwatch_build_info
            or up and on (namespace, job, instance) last_over_time(monitor:latentwatch_scraped:group[1h])
          )
      - record: monitor:latentwatch_watching:group
        expr: |
          group by (namespace, job, instance) (latentwatch_build_info or latentwatch_drift_level)
          unless on (namespace, job, instance) latentwatch_leader == 0
      # The supervisor is silent while it tries again.
      - record: monitor:latentwatch_down:group
        expr: |
          group by (namespace, job, instance) (
            max_over_time(latentwatch_supervisor_down[2m])
            or up == 0 and on (namespace, job, instance) monitor:latentwatch_scraped:group
          )
      - record: model:latentwatch_known:group
        expr: group by (namespace, model_name) (latentwatch_stream_state or latentwatch_drift_level or latentwatch_tap_info)
      # When a monitor last reported on a model. If it goes and no other takes its place, the series stays: for as long
      # as it is down, or for a day if its pod has gone.
      - record: monitor_model:latentwatch_reported:timestamp
        expr: |
          time() * group by (namespace, job, instance, model_name) (
            latentwatch_stream_state or latentwatch_drift_level or latentwatch_tap_info
          )
          or (
            monitor_model:latentwatch_reported:timestamp > time() - 86400
            or monitor_model:latentwatch_reported:timestamp and on (namespace, job, instance) monitor:latentwatch_down:group
          )
            unless on (namespace, model_name) model:latentwatch_known:group
            unless on (namespace, job, instance) monitor:latentwatch_watching:group
      - record: model:latentwatch_outage:group
        expr: group by (namespace, model_name) (monitor_model:latentwatch_reported:timestamp) unless model:latentwatch_known:group
      # What was firing when an outage began. The rules that end with this go on firing, with the value -1.
      - record: alert:latentwatch_held:group
        expr: |
          -group without (alertstate, severity) (
            ALERTS{alertname=~"Latentwatch.+", alertstate="firing"} and on (namespace, model_name) model:latentwatch_outage:group
            or ALERTS{alertname=~"Latentwatch.+", alertstate="firing", model_name=""} and on (namespace) model:latentwatch_outage:group
          )
      # A page that has the runbooks.
      - record: namespace:latentwatch_page:group
        expr: |
          topk by (namespace) (1, group by (namespace, url) (latentwatch_page_info))
          or on (namespace) namespace:latentwatch_page:group

      # One verdict for each model, from one monitor or from many sidecars: 0 quiet, 1 notice, 2 alert.
      - record: model:latentwatch_drift_level:max
        expr: max by (namespace, model_name) (latentwatch_drift_level)
      # The share of a model's monitors that have an incident of each kind open.
      - record: model_kind:latentwatch_findings:ratio
        expr: avg by (namespace, model_name, adapter, role, kind) (latentwatch_drift_level >= bool 1)
      # A shared monitor compares its pods itself. A sidecar's pod differs when it alerts and most others are quiet,
      # unless it has inherited the incident from another pod and has no evidence of its own.
      - record: pod:latentwatch_differs:max
        expr: |
          max by (namespace, model_name, source_pod) (
            latentwatch_pod_score >= 1 and ignoring (source_pod, kind) latentwatch_drift_level{kind="pod"} == 2
            or label_replace(
              clamp_max(latentwatch_drift_level{kind=~"traffic|profile|model", pod!=""} == 2, 1)
              and on (namespace, model_name, adapter, role, kind) model_kind:latentwatch_findings:ratio < 0.5
              unless on (namespace, job, instance, model_name, kind) (
                latentwatch_incident_onset_timestamp_seconds
                < on (namespace, job, instance) group_left () max by (namespace, job, instance) (process_start_time_seconds)
                unless on (namespace, job, instance, model_name) latentwatch_drift_score >= 1
              ),
              "source_pod", "$1", "pod", "(.*)"
            )
          )

      # Each monitor's incidents at level 2, with their onsets, or else 0.
      # Where the scrape gives its targets a label `app`, the monitor's arrives as `exported_app`.
      - record: monitor_incident:latentwatch_alert_onset:timestamp
        expr: |
          max by (namespace, model_name, adapter, kind, app, label, incident, job, instance, pod) (
            label_replace(
              floor(latentwatch_incident_onset_timestamp_seconds) and latentwatch_incident_level == 2
              or 0 * (latentwatch_incident_level == 2),
              "app", "$1", "exported_app", "(.+)"
            )
          )
      # When each was last seen. One whose monitor has gone stays until another monitor has it: for 15 minutes, or for
      # as long as the outage lasts.
      - record: monitor_incident:latentwatch_alert_seen:timestamp
        expr: |
          time() + 0 * monitor_incident:latentwatch_alert_onset:timestamp
          or (
            monitor_incident:latentwatch_alert_seen:timestamp > time() - 900
            or monitor_incident:latentwatch_alert_seen:timestamp and on (namespace, job, instance) monitor:latentwatch_down:group
            or monitor_incident:latentwatch_alert_seen:timestamp and on (namespace, model_name) model:latentwatch_outage:group
          )
            unless on (namespace, incident) latentwatch_incident_level
            unless on (namespace, job, instance) monitor:latentwatch_watching:group
      # Each sidecar has its own id for the same change. So a kind, app and label get as many alerts as any one monitor
      # has incidents of them, and an alert keeps its first id for as long as another sidecar's incident stands in.
      - record: label:latentwatch_alerts_due:count
        expr: max without (job, instance, pod) (count without (incident) (monitor_incident:latentwatch_alert_seen:timestamp))
      - record: incident:latentwatch_still_paged:group
        expr: |
          incident:latentwatch_paged:group and ignoring (job, instance, pod) monitor_incident:latentwatch_alert_seen:timestamp
          or incident:latentwatch_paged:group
            and ignoring (incident, job, instance, pod) (
              monitor_incident:latentwatch_alert_seen:timestamp and monitor_incident:latentwatch_alert_seen:timestamp offset 1ms
              unless ignoring (job, instance, pod) incident:latentwatch_paged:group
            )
            unless topk without (incident) (1,
              incident:latentwatch_paged:group unless ignoring (job, instance, pod) monitor_incident:latentwatch_alert_seen:timestamp
              and ignoring (incident) count without (incident) (incident:latentwatch_paged:group) > label:latentwatch_alerts_due:count
            )
      - record: monitor_incident:latentwatch_unpaged_onset:timestamp
        expr: |
          monitor_incident:latentwatch_alert_onset:timestamp
          unless ignoring (job, instance, pod) incident:latentwatch_still_paged:group
          unless ignoring (incident, job, instance, pod)
            count without (incident) (incident:latentwatch_still_paged:group) >= label:latentwatch_alerts_due:count
      # One more with each evaluation: the newest, if possible on a monitor whose other incidents have paged.
      - record: incident:latentwatch_paged:group
        expr: |
          incident:latentwatch_still_paged:group
          or group without (job, instance, pod) (
            topk without (incident, job, instance, pod) (1,
              monitor_incident:latentwatch_unpaged_onset:timestamp and ignoring (incident) (
                monitor_incident:latentwatch_alert_onset:timestamp and ignoring (job, instance, pod) incident:latentwatch_still_paged:group
              )
              or ignoring (incident, job, instance, pod) monitor_incident:latentwatch_unpaged_onset:timestamp
            )
          )
      # Where an alert's incident can be looked at: `shown` is its id there, and the value its onset.
      - record: monitor_incident:latentwatch_shown_onset:timestamp
        expr: |
          label_replace(
            monitor_incident:latentwatch_alert_onset:timestamp * on (namespace, job, instance) group_left (url)
              topk by (namespace, job, instance) (1, latentwatch_page_info)
            or ignoring (url) monitor_incident:latentwatch_alert_onset:timestamp,
            "shown", "$1", "incident", "(.*)"
          )
      - record: incident:latentwatch_shown_onset:timestamp
        expr: |
          topk by (namespace, incident) (1, max without (job, instance) (monitor_incident:latentwatch_shown_onset:timestamp))
            and on (namespace, incident) incident:latentwatch_paged:group
          or on (namespace, incident) incident:latentwatch_paged:group
            * on (namespace, model_name, adapter, kind, app, label) group_left (shown, url, pod)
            topk by (namespace, model_name, adapter, kind, app, label) (1,
              monitor_incident:latentwatch_shown_onset:timestamp unless on (namespace, incident) incident:latentwatch_paged:group
            )
          or on (namespace, incident) incident:latentwatch_shown_onset:timestamp
            and on (namespace, incident) incident:latentwatch_paged:group
      # The alerts that have no incident series: those of release 0.1.0, and those beyond the limit of series.
      - record: kind:latentwatch_unlisted_alert:level
        expr: |
          latentwatch_drift_level == 2 unless ignoring (incident, app, exported_app, label) latentwatch_incident_level == 2
          or latentwatch_drift_level == 2 and ignoring (level) latentwatch_incidents_left_out{level="alert"} > 0
      # An incident's share, or else its app's, or else 1.
      - record: incident:latentwatch_share:max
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
      # One series for each alert, with its share, or that of the incident that stands in, or the last that was known.
      - record: incident:latentwatch_alert_share:max
        expr: |
          incident:latentwatch_share:max and incident:latentwatch_paged:group
          or incident:latentwatch_paged:group * ignoring (incident) group_left () max without (incident) (incident:latentwatch_share:max)
          or incident:latentwatch_alert_share:max and incident:latentwatch_paged:group
          or max by (namespace, model_name, adapter, kind) (
            latentwatch_drift_share_ratio and kind:latentwatch_unlisted_alert:level
          )
          or last_over_time(incident:latentwatch_alert_share:max{incident=""}[5m])
            and on (namespace, model_name) model:latentwatch_outage:group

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
            (printf "incident:latentwatch_shown_onset:timestamp{namespace=%q, incident=%q} > 0" $labels.namespace $labels.incident | query) -}}
            {{ $one := first . }}It began at {{ $one.Value | humanizeTimestamp }}{{ with $one.Labels.label }} ({{ . }}){{ end }}.
            `latentwatch incidents show {{ $one.Labels.shown }}`{{ with $one.Labels.pod }}, in the pod {{ . }},{{ end }}
            gives the details, and how to accept or reject it.
            {{- else }}`latentwatch status` gives the onset, the pods and typical request ids.{{ end }}
          incident_url: &link >-
            {{ with and $labels.incident
            (printf "incident:latentwatch_shown_onset:timestamp{namespace=%q, incident=%q, url!=''}" $labels.namespace $labels.incident | query) -}}
            {{ (first .).Labels.url }}/incidents/{{ (first .).Labels.shown }}{{ end }}
          runbook_url: >-
            {{ range printf "namespace:latentwatch_page:group{namespace=%q}" $labels.namespace | query -}}
            {{ .Labels.url }}/runbooks{{ else }}docs/runbooks.md{{ end }}#latentwatchtrafficdrift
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
          runbook_url: >-
            {{ range printf "namespace:latentwatch_page:group{namespace=%q}" $labels.namespace | query -}}
            {{ .Labels.url }}/runbooks{{ else }}docs/runbooks.md{{ end }}#latentwatchattack
      - alert: LatentwatchAnswers
        expr: max without (kind) (incident:latentwatch_alert_share:max{kind="answers"})
        keep_firing_for: 5m
        labels: # an app's team may have meant other settings
          severity: '{{ if eq $labels.label "sampling settings" }}warning{{ else }}critical{{ end }}'
        annotations:
          summary: >-
            About {{ $value | humanizePercentage }} of the answers of {{ $labels.model_name }} are unlike its
            baseline's{{ with $labels.label }} ({{ . }}){{ end }}{{ with $labels.app }}, in the app {{ . }}{{ end }}.
          description: *incident
          incident_url: *link
          runbook_url: >-
            {{ range printf "namespace:latentwatch_page:group{namespace=%q}" $labels.namespace | query -}}
            {{ .Labels.url }}/runbooks{{ else }}docs/runbooks.md{{ end }}#latentwatchanswers
      - alert: LatentwatchProfileOutOfBand
        expr: |
          max without (kind) (incident:latentwatch_alert_share:max{kind="profile", incident!=""})
          or max by (namespace, model_name, adapter) (
            latentwatch_drift_score{signal=~"entropy_floor|effective_rank|participation_ratio"}
            and ignoring (signal, kind) kind:latentwatch_unlisted_alert:level{kind="profile"}
            or clamp_max(kind:latentwatch_unlisted_alert:level{kind="profile"}, 1) # after a restart there are no scores yet
          )
          or max without (alertname) (alert:latentwatch_held:group{alertname="LatentwatchProfileOutOfBand"})
        keep_firing_for: 5m
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ if lt $value 0.0 }}This was firing when the monitor went down.{{ else -}}
            The entropy floor or a rank of {{ $labels.model_name }}
            {{ if $labels.incident }}is outside its band for {{ $value | humanizePercentage }} of its
            requests{{ with $labels.app }}, in the app {{ . }}{{ end }}.
            {{- else }}has been {{ $value | printf "%.1f" }} times as far from its baseline as its band allows.{{ end }}{{ end }}
          description: *incident
          incident_url: *link
          runbook_url: >-
            {{ range printf "namespace:latentwatch_page:group{namespace=%q}" $labels.namespace | query -}}
            {{ .Labels.url }}/runbooks{{ else }}docs/runbooks.md{{ end }}#latentwatchprofileoutofband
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
          runbook_url: >-
            {{ range printf "namespace:latentwatch_page:group{namespace=%q}" $labels.namespace | query -}}
            {{ .Labels.url }}/runbooks{{ else }}docs/runbooks.md{{ end }}#latentwatchflood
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
          or max without (kind) (incident:latentwatch_alert_share:max{kind="model"})
        keep_firing_for: 5m
        labels: {severity: critical}
        annotations:
          summary: >-
            On about {{ $value | humanizePercentage }} of its engines, {{ $labels.model_name }} gives other states for the
            same prompts{{ with $labels.label }} ({{ . }}){{ end }}.
          description: *incident
          incident_url: *link
          runbook_url: >-
            {{ range printf "namespace:latentwatch_page:group{namespace=%q}" $labels.namespace | query -}}
            {{ .Labels.url }}/runbooks{{ else }}docs/runbooks.md{{ end }}#latentwatchmodelchanged
      - alert: LatentwatchPodDiffers
        expr: |
          topk by (namespace, model_name) (5,
            max by (namespace, model_name, source_pod, incident, label) (
              (latentwatch_pod_score >= 1) * ignoring (source_pod, kind, incident, label) group_left (incident, label)
              topk without (incident, label) (1, latentwatch_incident_level{kind="pod"} == 2) / 2
            )
            or on (namespace, model_name, source_pod) pod:latentwatch_differs:max
          )
          or max without (alertname) (alert:latentwatch_held:group{alertname="LatentwatchPodDiffers"})
          # A monitor that has just taken over has the incident, but no scores yet.
          or -group without (alertname, alertstate, severity) (ALERTS{alertname="LatentwatchPodDiffers", alertstate="firing"})
            and on (namespace, incident) (latentwatch_incident_level == 2 unless on (namespace, model_name) latentwatch_pod_score)
        keep_firing_for: 5m
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ if lt $value 0.0 }}This was firing when the monitor went down.{{ else -}}
            The pod {{ $labels.source_pod }} is at least {{ $value | printf "%.1f" }} times as far from the other pods of
            {{ $labels.model_name }} as is allowed.{{ end }}
          description: *incident
          incident_url: *link
          runbook_url: >-
            {{ range printf "namespace:latentwatch_page:group{namespace=%q}" $labels.namespace | query -}}
            {{ .Labels.url }}/runbooks{{ else }}docs/runbooks.md{{ end }}#latentwatchpoddiffers
      - alert: LatentwatchNonFiniteStates
        expr: |
          sum by (namespace, model_name) (increase(latentwatch_non_finite_total[10m])) > 0
          or max without (alertname) (alert:latentwatch_held:group{alertname="LatentwatchNonFiniteStates"})
        labels: {severity: critical}
        annotations:
          summary: >-
            {{ if lt $value 0.0 }}This was firing when the monitor went down.{{ else -}}
            {{ $labels.model_name }} gave NaN or infinity for about {{ $value | printf "%.0f" }} sampled requests in 10
            minutes.{{ end }}
          description: "Those requests probably got broken answers."
          runbook_url: >-
            {{ range printf "namespace:latentwatch_page:group{namespace=%q}" $labels.namespace | query -}}
            {{ .Labels.url }}/runbooks{{ else }}docs/runbooks.md{{ end }}#latentwatchnonfinitestates
  # `keep_firing_for` bridges the moments in which a monitor goes and comes back.
  - name: latentwatch-health
    rules:
      - record: namespace:latentwatch_ever_scraped:group
        expr: group by (namespace) (latentwatch_build_info) or last_over_time(namespace:latentwatch_ever_scraped:group[1d])
      # Monitors that watch pods other than their own. Sidecars go with their pods, but these are meant to stay.
      - record: job:latentwatch_shared:group
        expr: |
          group by (namespace, job) (
            latentwatch_tap_info unless on (namespace, pod) label_replace(latentwatch_tap_info, "pod", "$1", "source_pod", "(.*)")
            or monitor:latentwatch_watching:group and on (namespace, job) job:latentwatch_shared:group
              unless on (namespace, job, instance) latentwatch_tap_info
          )
      # A tap that says so; or an engine that serves while there is no tap for a model that had one, in its own pod's
      # sidecar, or in its namespace; or more engines than taps.
      # A model that latentwatch was never meant to watch is left alone.
      - alert: LatentwatchBlind
        expr: |
          count by (namespace, model_name) (
            latentwatch_tap_info{state=~"blind|off"} unless on (namespace, instance) latentwatch_unwatched{cause="stale"}
            or rate(vllm:generation_tokens_total[5m]) > 0
              and on (namespace, model_name) max_over_time(model:latentwatch_known:group[1d])
              unless on (namespace, model_name) latentwatch_tap_info{state!="dead"}
            or rate(vllm:generation_tokens_total[5m]) > 0
              and on (namespace, pod) (
                latentwatch_build_info{pod!=""} unless on (namespace, instance) latentwatch_tap_info{state!="dead"}
              )
              # An engine across pods reports from its last one, so then the count below decides.
              unless on (namespace, model_name) latentwatch_tap_info{state!="dead"}
            or rate(vllm:generation_tokens_total[5m]) > 0
              and on (namespace) latentwatch_build_info
              unless on (namespace) latentwatch_tap_info
          )
          or count by (namespace, model_name) (group by (namespace, model_name, pod, engine) (vllm:generation_tokens_total))
            - count by (namespace, model_name) (latentwatch_tap_info{state!="dead"}) > 0
          or max without (alertname) (alert:latentwatch_held:group{alertname="LatentwatchBlind"})
        for: 10m
        keep_firing_for: 2m
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ if lt $value 0.0 }}This was firing when the monitor went down.{{ else -}}
            {{ $value }} engines serve {{ $labels.model_name }}, but no samples arrive from them.{{ end }}
          description: "`latentwatch doctor` finds the cause."
          runbook_url: >-
            {{ range printf "namespace:latentwatch_page:group{namespace=%q}" $labels.namespace | query -}}
            {{ .Labels.url }}/runbooks{{ else }}docs/runbooks.md{{ end }}#latentwatchblind
      # A tap calls at least once a second. A rotation of the token costs each one or two refusals.
      - alert: LatentwatchTapsRefused
        expr: |
          sum by (namespace, reason) (rate(latentwatch_rejected_total{reason=~"unauthenticated|wire_version"}[5m])) > 0.2
          or max without (alertname) (alert:latentwatch_held:group{alertname="LatentwatchTapsRefused"})
        for: 15m
        keep_firing_for: 2m
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ if lt $value 0.0 }}This was firing when the monitor went down.{{ else -}}
            The monitor refuses about {{ $value | printf "%.1f" }} calls a second: {{ $labels.reason }}.{{ end }}
          description: "Those taps' engines are not watched. `latentwatch doctor` gives the fix."
          runbook_url: >-
            {{ range printf "namespace:latentwatch_page:group{namespace=%q}" $labels.namespace | query -}}
            {{ .Labels.url }}/runbooks{{ else }}docs/runbooks.md{{ end }}#latentwatchtapsrefused
      - alert: LatentwatchDropping
        expr: |
          sum by (namespace, model_name) (rate(latentwatch_tap_dropped_total{cause!~"aborted|too_many_adapters|no_answer|answer_lost"}[10m]))
          / sum by (namespace, model_name) (rate(latentwatch_tap_sampled_total[10m])) > 0.2
          or max without (alertname) (alert:latentwatch_held:group{alertname="LatentwatchDropping"})
        for: 15m
        keep_firing_for: 2m
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ if lt $value 0.0 }}This was firing when the monitor went down.{{ else -}}
            The taps of {{ $labels.model_name }} lose {{ $value | humanizePercentage }} of their samples.{{ end }}
          description: "The label `cause` of latentwatch_tap_dropped_total says why."
          runbook_url: >-
            {{ range printf "namespace:latentwatch_page:group{namespace=%q}" $labels.namespace | query -}}
            {{ .Labels.url }}/runbooks{{ else }}docs/runbooks.md{{ end }}#latentwatchdropping
      - alert: LatentwatchBaselineMismatch
        expr: |
          count by (namespace, model_name, adapter) (latentwatch_stream_state{state="mismatch"} == 1)
          or max without (alertname) (alert:latentwatch_held:group{alertname="LatentwatchBaselineMismatch"})
        for: 10m
        keep_firing_for: 2m
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ if lt $value 0.0 }}This was firing when the monitor went down.{{ else -}}
            {{ $value }} streams of {{ $labels.model_name }} are not being watched: no baseline fits them.{{ end }}
          description: >-
            {{ range printf "group by (cause) (latentwatch_unwatched{namespace=%q, model_name=%q, adapter=%q, cause=~'baseline_.*|layout'})"
            $labels.namespace $labels.model_name $labels.adapter | query }}The cause is {{ .Labels.cause }}. {{ end -}}
            `latentwatch status` names the difference.
          runbook_url: >-
            {{ range printf "namespace:latentwatch_page:group{namespace=%q}" $labels.namespace | query -}}
            {{ .Labels.url }}/runbooks{{ else }}docs/runbooks.md{{ end }}#latentwatchbaselinemismatch
      # Every cause in the monitor's table of coverage, but for its advice and for a refused baseline, which have their
      # own rules. A single fault shows for 10 minutes, and so does not page. Nor do signatures whose build is advancing.
      - alert: LatentwatchUnwatched
        expr: |
          count by (namespace, model_name, cause) (
            latentwatch_unwatched unless (
              latentwatch_unwatched{cause=~"baseline_.*|layout"}
              and ignoring (cause, state) latentwatch_stream_state{state="mismatch"} == 1
              or latentwatch_unwatched and on (namespace, cause) latentwatch_unwatched_advice
              or latentwatch_unwatched{cause=~"signatures|signatures_stale"}
              and on (namespace, model_name) changes(latentwatch_signature_build_ratio[5m]) > 0
            )
          )
          or max without (alertname) (alert:latentwatch_held:group{alertname="LatentwatchUnwatched"})
        for: 15m
        keep_firing_for: 2m
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ if lt $value 0.0 }}This was firing when the monitor went down.{{ else -}}
            {{ $value }} streams of {{ or $labels.model_name "the monitor" }} are not fully watched: {{ $labels.cause }}.{{ end }}
          description: "`latentwatch doctor` gives the details and the fix."
          runbook_url: >-
            {{ range printf "namespace:latentwatch_page:group{namespace=%q}" $labels.namespace | query -}}
            {{ .Labels.url }}/runbooks{{ else }}docs/runbooks.md{{ end }}#latentwatchunwatched
      # What should pass by itself, what a healthy set-up can have, and what another rule pages for.
      - alert: LatentwatchCoverageAdvice
        expr: count by (namespace, model_name, cause) (latentwatch_unwatched and on (namespace, cause) latentwatch_unwatched_advice)
        for: 2d
        labels: {severity: info}
        annotations:
          summary: >-
            {{ $value }} streams of {{ or $labels.model_name "the monitor" }} have not been fully watched for two days:
            {{ $labels.cause }}.
          description: "`latentwatch coverage` gives the details and the fix."
          runbook_url: >-
            {{ range printf "namespace:latentwatch_page:group{namespace=%q}" $labels.namespace | query -}}
            {{ .Labels.url }}/runbooks{{ else }}docs/runbooks.md{{ end }}#latentwatchcoverageadvice
      - alert: LatentwatchBaselineMissing
        expr: |
          count by (namespace, model_name) (latentwatch_requests_total{adapter=""} > 0)
          unless on (namespace, model_name) latentwatch_baseline_info{adapter=""}
          or max without (alertname) (alert:latentwatch_held:group{alertname="LatentwatchBaselineMissing"})
        for: 2d
        keep_firing_for: 2m
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ if lt $value 0.0 }}This was firing when the monitor went down.{{ else -}}
            {{ $value }} streams of {{ $labels.model_name }} have had no baseline for two days, so their traffic cannot
            alert.{{ end }}
          description: "`latentwatch status` shows how far learning has come."
          runbook_url: >-
            {{ range printf "namespace:latentwatch_page:group{namespace=%q}" $labels.namespace | query -}}
            {{ .Labels.url }}/runbooks{{ else }}docs/runbooks.md{{ end }}#latentwatchbaselinemissing
      - alert: LatentwatchMonitorFailing
        expr: |
          sum by (namespace) (
            latentwatch_baseline_load_failed == 1
            or latentwatch_lease_failed == 1
            or max without (file) (latentwatch_credentials_failed) == 1
            or max without (stage) (latentwatch_signatures_failed) == 1
            or max without (stage) (increase(latentwatch_errors_total[10m]) > bool 0) == 1
            or (increase(latentwatch_restarts_total[30m]) > bool 2) == 1
          )
          or count by (namespace) (latentwatch_tap_info{reason="credentials", state!="dead"})
          or max without (alertname) (alert:latentwatch_held:group{alertname="LatentwatchMonitorFailing"})
        for: 30m
        keep_firing_for: 2m
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ if lt $value 0.0 }}This was firing when the monitor went down.{{ else -}}
            {{ $value }} monitors or taps keep failing or restarting.{{ end }}
          description: "Serving is not affected. `latentwatch doctor` and their logs give the cause."
          runbook_url: >-
            {{ range printf "namespace:latentwatch_page:group{namespace=%q}" $labels.namespace | query -}}
            {{ .Labels.url }}/runbooks{{ else }}docs/runbooks.md{{ end }}#latentwatchmonitorfailing
      # Monitors that do not answer; a shared one that has gone, or has only standbys left; or none was ever scraped.
      - alert: LatentwatchAbsent
        expr: |
          count by (namespace) (monitor:latentwatch_down:group)
          or count by (namespace) (
            (max_over_time(job:latentwatch_shared:group[1d]) or group by (namespace, job) (latentwatch_leader))
            unless on (namespace, job) monitor:latentwatch_watching:group
          )
          or absent(namespace:latentwatch_ever_scraped:group)
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} latentwatch monitors have been down for 10 minutes."
          description: >-
            Serving is not affected, but is not being watched. Open alerts stay until the monitor is back. Look at its
            pod's events and log, at its volume, and at whether Prometheus may reach it.
          runbook_url: docs/runbooks.md#latentwatchabsent # not the monitor's copy, which is down with it
