# For `promtool test rules`. The instance `ill` has every trouble, and `well` comes close to each.
rule_files: [../../monitoring/alerts.yml]
tests:
  - interval: 1m
    input_series:
      - { series: 'gputrail_stalls_total{instance="ill"}', values: 0+1x30 }
      - { series: 'gputrail_stalls_total{instance="well"}', values: 7+0x30 }
      - { series: 'gputrail_stalled{instance="ill"}', values: 1+0x30 }
      - { series: 'gputrail_stalled{instance="well"}', values: 0+0x29 1 }
      - { series: 'gputrail_stall_seconds_total{instance="ill",rank="0"}', values: 0+1x30 }
      - { series: 'gputrail_stall_seconds_total{instance="ill",rank="1"}', values: 0+1x30 }
      - { series: 'gputrail_stall_seconds_total{instance="well",rank="0"}', values: 0+1x30 }
      - { series: 'gputrail_collective_lateness_ratio{instance="ill"}', values: 0.2+0x30 }
      - { series: 'gputrail_collective_lateness_ratio{instance="well"}', values: 0.05+0x30 }
      - { series: 'gputrail_gpu_throttled{instance="ill",cause="heat"}', values: 1+0x30 }
      - { series: 'gputrail_gpu_throttled{instance="well",cause="power_cap"}', values: 1+0x30 }
      - { series: 'gputrail_gpu_xid_errors_total{instance="ill"}', values: 0+0x28 1 1 }
      - { series: 'gputrail_gpu_xid_errors_total{instance="well"}', values: 1+0x30 }
      - { series: 'gputrail_gpu_ecc_errors_total{instance="ill",kind="uncorrected"}', values: 0+1x30 }
      - { series: 'gputrail_gpu_ecc_errors_total{instance="well",kind="corrected"}', values: 0+1x30 }
      - { series: 'gputrail_records_lost_total{instance="ill"}', values: 0+1x30 }
      - { series: 'gputrail_records_lost_total{instance="well"}', values: 0+0x28 1 1 }
      - { series: 'gputrail_hook_failures_total{instance="ill"}', values: 0+1x30 }
      - { series: 'gputrail_journal_failures_total{instance="ill"}', values: 0+0x30 }
      - { series: 'gputrail_hook_failures_total{instance="well"}', values: 1+0x30 }
      - { series: 'gputrail_journal_failures_total{instance="well"}', values: 0+0x30 }
    promql_expr_test:
      - expr: count by (instance) (count by (instance, alertname) (ALERTS{alertstate="firing"}))
        eval_time: 30m
        exp_samples: [{ labels: '{instance="ill"}', value: 9 }]
