# Recording and alerting rules for Earmark. docs/monitoring.md shows how to load them.
groups:
  - name: earmark-shares
    rules:
      - record: tenant:earmark_retry_share:ratio1h
        expr: |
          sum by (tenant_id) (rate(earmark_retry_spend_usd_total[1h]))
            / (sum by (tenant_id) (rate(earmark_spend_usd_total[1h])) > 0)
      - record: tenant:earmark_estimated_share:ratio1h
        expr: |
          sum by (tenant_id) (rate(earmark_estimated_spend_usd_total[1h]))
            / (sum by (tenant_id) (rate(earmark_spend_usd_total[1h])) > 0)
      - record: tenant_class:earmark_token_share:ratio5m
        expr: |
          sum by (tenant_id, class) (rate(earmark_tokens_total[5m]))
            / scalar(sum(rate(earmark_tokens_total[5m])) > 0)
      - record: tenant_class:earmark_spend_share:ratio5m
        expr: |
          sum by (tenant_id, class) (rate(earmark_spend_usd_total[5m]))
            / scalar(sum(rate(earmark_spend_usd_total[5m])) > 0)

  - name: earmark-service
    rules:
      - alert: EarmarkDown
        expr: up{job="earmark"} == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: '{{ $labels.instance }} does not answer scrapes.'
      - alert: EarmarkCheckFailing
        expr: earmark_check_ok == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: 'The check "{{ $labels.check }}" fails on {{ $labels.instance }}. /readyz gives the cause.'
      - alert: EarmarkCannotDecide
        expr: |
          sum by (reason_code) (rate(earmark_decisions_total{reason_code=~".*_unverifiable|ledger_unavailable|overloaded"}[2m])) > 0
        for: 3m
        labels: { severity: critical }
        annotations:
          summary: 'Requests are refused with {{ $labels.reason_code }}, whatever their limits.'
      - alert: EarmarkInternalErrors
        expr: sum(increase(earmark_command_failures_total{reason_code="internal_error"}[5m])) > 0
        labels: { severity: warning }
        annotations:
          summary: Commands have failed. The cause is in Earmark's log.
      - alert: EarmarkAdmittingUnchecked
        expr: sum(increase(earmark_unchecked_admissions_total[5m])) > 0
        labels: { severity: warning }
        annotations:
          summary: Redis was unreachable, and requests were admitted without their rules being checked.
      - alert: EarmarkGuardBusy
        expr: sum(rate(earmark_append_refusals_total{cause="guard"}[5m])) > 10
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: Postgres keeps stopping requests that Redis let through. Redis may be losing keys.
      - alert: EarmarkReaderStuck
        expr: |
          max by (reader) (min_over_time(earmark_reader_lag_events[5m])) > 0
            and max by (reader) (changes(earmark_reader_position[5m])) == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: 'The reader "{{ $labels.reader }}" has stopped. Is a worker running?'
      - alert: EarmarkReaderBehind
        expr: max by (reader) (earmark_reader_lag_events) > 500000
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: 'The reader "{{ $labels.reader }}" is {{ $value | humanize }} events behind.'
      - alert: EarmarkUsageBehind
        expr: max by (topic) (earmark_usage_lag_records) > 100000
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: 'The usage topic "{{ $labels.topic }}" has {{ $value | humanize }} records that limits do not count yet.'
      - alert: EarmarkUsageLost
        expr: max by (topic) (delta(earmark_usage_lost_records[1h])) > 0
        labels: { severity: critical }
        annotations:
          summary: 'Kafka deleted records of "{{ $labels.topic }}" before they were read. Have them sent again.'
      - alert: EarmarkSlow
        expr: |
          histogram_quantile(0.99, sum by (le) (rate(earmark_command_duration_seconds_bucket{command="settle"}[5m]))) > 0.5
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: One settlement in a hundred takes more than half a second.
      - alert: EarmarkScrapedWithoutKey
        expr: earmark_scrape_keyed == 0 and on (instance) earmark_check_ok{check="postgres"} == 1
        for: 15m
        labels: { severity: info }
        annotations:
          summary: The scrape has no valid reader key, so the alerts on budgets and spend cannot fire.

  - name: earmark-spend
    rules:
      - alert: EarmarkBudgetNearlySpent
        expr: |
          max by (tenant_id, rule_id) (earmark_limit_utilization_ratio{kind=~"budget|quota", mode!="shadow"}) > 0.9
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: '"{{ $labels.rule_id }}" {{ $labels.tenant_id }} is at {{ $value | humanizePercentage }}.'
      - alert: EarmarkBudgetOvershot
        expr: max by (tenant_id, rule_id) (earmark_limit_overshoot{kind=~"budget|quota", mode="enforce"}) > 0
        labels: { severity: warning }
        annotations:
          summary: '"{{ $labels.rule_id }}" {{ $labels.tenant_id }} is past its limit: usage was above its estimates, or was not reserved.'
      - alert: EarmarkRetriesCostly
        expr: tenant:earmark_retry_share:ratio1h > 0.2
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: 'Retries are {{ $value | humanizePercentage }} of the spend of {{ $labels.tenant_id }}.'
      - alert: EarmarkSpendEstimated
        expr: tenant:earmark_estimated_share:ratio1h > 0.2
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: '{{ $value | humanizePercentage }} of the spend of {{ $labels.tenant_id }} is not measured.'
      - alert: EarmarkReservationsExpiring
        expr: |
          sum(rate(earmark_expiries_total[30m]))
            > 0.05 * sum(rate(earmark_decisions_total{decision=~"ALLOW|DEGRADE"}[30m]))
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: More than one reservation in twenty expires. Callers are not ending them.
