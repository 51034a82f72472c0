route:
  receiver: on-call
  group_by: [namespace, model_name, app] # add `incident` for a message about each
receivers:
  - name: on-call # add yours, such as webhook_configs: [{url: ...}]
inhibit_rules:
  # A changed model also changes the states of its traffic.
  - source_matchers: [alertname = LatentwatchModelChanged]
    target_matchers: [alertname =~ "Latentwatch(TrafficDrift|ProfileOutOfBand)"]
    equal: [namespace, model_name]
