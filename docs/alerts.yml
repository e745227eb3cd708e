# Prometheus alert rules for the limiter's metrics. Add this file to `rule_files`.
groups:
  - name: ratelimit
    rules:
      # The second and third parts find a store that keeps coming and going, also between scrapes.
      - alert: RateLimitStoreOutage
        expr: |
          max by (job) (ratelimit_fallback_active) == 1
          or max by (job) (changes(ratelimit_fallback_active[10m])) >= 4
          or max by (job) (count_over_time((rate(ratelimit_store_errors_total{kind="outage"}[2m]) > 0)[10m:1m])) >= 4
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: The rate limiter of {{ $labels.job }} cannot use Redis, so its instances do not share their counts.

      - alert: RateLimitStoreOverloaded
        expr: sum by (job) (rate(ratelimit_store_errors_total{kind=~"overload|outbox_full"}[2m])) > 0
        for: 3m
        labels:
          severity: critical
        annotations:
          summary: Redis cannot keep up with {{ $labels.job }}, so requests get 503 or refunds are dropped.

      # More than one refusal a second, and five times as many as in the hour before. The second part
      # also holds if there were none then.
      - alert: RateLimitRefusalsJumped
        expr: |
          sum by (job, limit) (rate(ratelimit_decisions_total{outcome="refused"}[5m])) > 1
          unless
          sum by (job, limit) (rate(ratelimit_decisions_total{outcome="refused"}[5m]))
            <= 5 * sum by (job, limit) (rate(ratelimit_decisions_total{outcome="refused"}[1h] offset 15m))
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: The limit {{ $labels.limit }} of {{ $labels.job }} refuses far more than usual.
