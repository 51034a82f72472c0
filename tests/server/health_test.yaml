# For `promtool test rules`: two outages that must fire, and two healthy states that must not.
rule_files: [../../deploy/alerts.yaml]
evaluation_interval: 1m
tests:
  - name: prod loses its monitor and taps while staging serves the same model name
    interval: 1m
    input_series:
      - {series: 'vllm:generation_tokens_total{namespace="prod",model_name="m",pod="v1",engine="0"}', values: 0+100x90}
      - {series: 'vllm:generation_tokens_total{namespace="staging",model_name="m",pod="v2",engine="0"}', values: 0+100x90}
      - {series: 'latentwatch_build_info{namespace="prod",pod="mon",job="p",instance="a"}', values: 1x20 stale}
      - {series: 'up{namespace="prod",pod="mon",job="p",instance="a"}', values: 1x20 stale}
      - {series: 'latentwatch_tap_info{namespace="prod",pod="mon",job="p",instance="a",model_name="m",source_pod="v1",state="active"}', values: 1x20 stale}
      - {series: 'latentwatch_build_info{namespace="staging",pod="mon",job="s",instance="b"}', values: 1x90}
      - {series: 'latentwatch_tap_info{namespace="staging",pod="mon",job="s",instance="b",model_name="m",source_pod="v2",state="active"}', values: 1x90}
    promql_expr_test:
      - {expr: 'group(ALERTS{alertstate="firing",namespace="prod"})', eval_time: 80m, exp_samples: [{labels: '{}', value: 1}]}
  - name: every tap is refused and vLLM is not scraped
    interval: 1m
    input_series:
      - {series: 'latentwatch_build_info{namespace="p",pod="mon",job="p",instance="a"}', values: 1x90}
      - {series: 'latentwatch_stream_state{namespace="p",pod="mon",job="p",instance="a",model_name="m",state="blind"}', values: 1x90}
      - {series: 'latentwatch_rejected_total{namespace="p",pod="mon",job="p",instance="a",reason="unauthenticated"}', values: 0+120x90}
    promql_expr_test:
      - {expr: 'group(ALERTS{alertstate="firing",namespace="p"})', eval_time: 80m, exp_samples: [{labels: '{}', value: 1}]}
  - name: sidecars are scaled to zero
    interval: 1m
    input_series:
      - {series: 'latentwatch_build_info{namespace="p",pod="v",job="p",instance="a"}', values: 1x20 stale}
    promql_expr_test:
      - {expr: 'ALERTS{alertstate="firing",severity=~"warning|critical"}', eval_time: 40m, exp_samples: []}
  - name: nothing is attached yet, and an unrelated vLLM serves
    interval: 1m
    input_series:
      - {series: 'vllm:generation_tokens_total{namespace="other-team",model_name="unrelated",pod="x",engine="0"}', values: 0+100x90}
      - {series: 'latentwatch_build_info{namespace="p",pod="mon",job="p",instance="a"}', values: 1x90}
    promql_expr_test:
      - {expr: 'ALERTS{alertstate="firing",severity=~"warning|critical"}', eval_time: 30m, exp_samples: []}
