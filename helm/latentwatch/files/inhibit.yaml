# For Alertmanager's configuration. The chart's `alertmanagerConfig.enabled` gives the same to the Prometheus Operator.
inhibit_rules:
  # A changed model also changes the states of its traffic.
  - source_matchers: [alertname = LatentwatchModelChanged]
    target_matchers: [alertname =~ "Latentwatch(TrafficDrift|ProfileOutOfBand)"]
    equal: [namespace, model_name]
