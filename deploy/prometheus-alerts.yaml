# Alert rules for Prometheus. The thresholds are starting points.
groups:
  - name: headgate
    rules:
      - alert: HeadgateStoreDown
        expr: headgate_degraded == 1
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.limiter }} on {{ $labels.instance }} decides without its store."
      - alert: HeadgateStoreSlow
        expr: histogram_quantile(0.99, sum by (limiter, le) (rate(headgate_store_duration_seconds_bucket[5m]))) > 0.05
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "One check in a hundred of {{ $labels.limiter }} waits over 50 ms for the store."
      - alert: HeadgateDenialSurge
        expr: |
          sum by (limiter, rule) (rate(headgate_decisions_total{shadow="false", outcome!="allowed"}[5m])) > 1
          and
          sum by (limiter, rule) (rate(headgate_decisions_total{shadow="false", outcome!="allowed"}[5m]))
            / sum by (limiter, rule) (rate(headgate_decisions_total{shadow="false"}[5m])) > 0.2
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "The rule {{ $labels.rule }} of {{ $labels.limiter }} denies over a fifth of its requests."
      - alert: HeadgateLimitsLowered
        expr: headgate_load_factor < 0.8
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.limiter }} on {{ $labels.instance }} has lowered its limits under load."
