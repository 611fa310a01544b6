# Prometheus alert rules for `gputrail watch --metrics`. Each expression ends in its threshold.
groups:
  - name: gputrail
    rules:
      - alert: GpuRankStalled
        expr: increase(gputrail_stalls_total[5m]) > 0
        labels:
          severity: warning
        annotations:
          summary: "Rank {{ $labels.rank }} on {{ $labels.instance }} stalled on the {{ $labels.side }} side ({{ $labels.reason }})"
          description: "Run `gputrail report` on the watch's directory for the cause and the file to open."

      - alert: GpuRankHung
        expr: gputrail_stalled > 0
        for: 30s
        labels:
          severity: critical
        annotations:
          summary: "Rank {{ $labels.rank }} on {{ $labels.instance }} has been stalled for over 30 s"

      - alert: GpuTimeLostToStalls
        expr: sum without (rank, side, reason) (rate(gputrail_stall_seconds_total[10m])) > 0.02
        for: 15m
        labels:
          severity: critical
        annotations:
          summary: "Stalls take {{ $value | humanizePercentage }} of the time on {{ $labels.instance }}"

      - alert: GpuRankLate
        expr: gputrail_collective_lateness_ratio > 0.1
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "Its peers wait for rank {{ $labels.rank }} on {{ $labels.instance }} for {{ $value | humanizePercentage }} of the time"

      # A busy GPU is often at its power cap, so that alone is no alarm.
      - alert: GpuThrottled
        expr: gputrail_gpu_throttled{cause!="power_cap"} > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "GPU {{ $labels.gpu }} on {{ $labels.instance }} is throttled ({{ $labels.cause }})"

      - alert: GpuXidError
        expr: increase(gputrail_gpu_xid_errors_total[5m]) > 0
        labels:
          severity: critical
        annotations:
          summary: "GPU {{ $labels.gpu }} on {{ $labels.instance }} has had an Xid error"

      - alert: GpuMemoryError
        expr: increase(gputrail_gpu_ecc_errors_total{kind="uncorrected"}[5m]) > 0
        labels:
          severity: critical
        annotations:
          summary: "GPU {{ $labels.gpu }} on {{ $labels.instance }} has had an ECC error that was not corrected"

      - alert: GputrailLosesRecords
        expr: increase(gputrail_records_lost_total[5m]) > 0
        for: 10m
        labels:
          severity: info
        annotations:
          summary: "Rank {{ $labels.rank }} on {{ $labels.instance }} keeps losing records, so its stalls may be uncertain"

      - alert: GputrailCannotReport
        expr: increase(gputrail_hook_failures_total[15m]) + increase(gputrail_journal_failures_total[15m]) > 0
        labels:
          severity: warning
        annotations:
          summary: "The hook or the journal of the watch on {{ $labels.instance }} fails; its stderr says why"
