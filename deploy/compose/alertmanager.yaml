route:
  receiver: on-call
  group_by: [namespace, model_name, app] # add `incident` for a message about each
templates: [/etc/alertmanager/latentwatch/*.tmpl]
receivers:
  - name: on-call # add yours, such as:
    # slack_configs:
    #   - api_url_file: /etc/alertmanager/slack-url
    #     send_resolved: true
    #     title: '{{ template "latentwatch.title" . }}'
    #     text: '{{ template "latentwatch.text" . }}'
    #     mrkdwn_in: [text]
inhibit_rules:
  # A changed model also changes the states of its traffic.
  - source_matchers: [alertname = LatentwatchModelChanged]
    target_matchers: [alertname =~ "Latentwatch(TrafficDrift|ProfileOutOfBand)"]
    equal: [namespace, model_name]
