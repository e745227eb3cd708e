rule_files: [../../docs/alerts.yml]
evaluation_interval: 1m
tests:
  - name: an outage fires, and a blip does not
    interval: 1m
    input_series:
      - series: ratelimit_fallback_active{job="api",instance="a"}
        values: 0 1 0 0 1 1 1
      - series: ratelimit_fallback_active{job="api",instance="b"}
        values: 0x6
    alert_rule_test:
      - { eval_time: 2m, alertname: RateLimitStoreOutage }
      - eval_time: 6m
        alertname: RateLimitStoreOutage
        exp_alerts:
          - exp_labels: { job: api, severity: critical }
            exp_annotations:
              summary: The rate limiter of api cannot use Redis, so its instances do not share their counts.

  - name: an outage that flaps fires, whether or not a scrape sees it
    interval: 1m
    input_series:
      - series: ratelimit_fallback_active{job="seen",instance="a"}
        values: 0 1 0 1 0 1 0 1 0
      - series: ratelimit_store_errors_total{job="unseen",kind="outage"}
        values: 0+5x8
      - series: ratelimit_store_errors_total{job="blip",kind="outage"}
        values: 0 0 0 900x5
    alert_rule_test:
      - eval_time: 8m
        alertname: RateLimitStoreOutage
        exp_alerts:
          - exp_labels: { job: seen, severity: critical }
            exp_annotations:
              summary: The rate limiter of seen cannot use Redis, so its instances do not share their counts.
          - exp_labels: { job: unseen, severity: critical }
            exp_annotations:
              summary: The rate limiter of unseen cannot use Redis, so its instances do not share their counts.

  - name: overload fires, and errors from an outage are not overload
    interval: 1m
    input_series:
      - series: ratelimit_store_errors_total{job="api",kind="outage"}
        values: 0+100x20
      - series: ratelimit_store_errors_total{job="api",kind="overload"}
        values: 0x10 50+50x9
    alert_rule_test:
      - { eval_time: 10m, alertname: RateLimitStoreOverloaded }
      - eval_time: 16m
        alertname: RateLimitStoreOverloaded
        exp_alerts:
          - exp_labels: { job: api, severity: critical }
            exp_annotations:
              summary: Redis cannot keep up with api, so requests get 503 or refunds are dropped.

  - name: a jump fires, also from nothing, and steady refusals do not
    interval: 1m
    input_series:
      - series: ratelimit_decisions_total{job="api",limit="search",outcome="refused",source="cache"}
        values: 0+120x90 12000+1200x19
      - series: ratelimit_decisions_total{job="api",limit="login",outcome="refused",source="cache"}
        values: _x90 0+600x19
      - series: ratelimit_decisions_total{job="api",limit="export",outcome="refused",source="cache"}
        values: 0+600x110
    alert_rule_test:
      - { eval_time: 89m, alertname: RateLimitRefusalsJumped }
      - eval_time: 101m
        alertname: RateLimitRefusalsJumped
        exp_alerts:
          - exp_labels: { job: api, limit: search, severity: warning }
            exp_annotations:
              summary: The limit search of api refuses far more than usual.
          - exp_labels: { job: api, limit: login, severity: warning }
            exp_annotations:
              summary: The limit login of api refuses far more than usual.
