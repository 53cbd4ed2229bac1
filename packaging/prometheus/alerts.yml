# Alerts for `redis-lock metrics`, scraped as the job redis-lock at least every 30 s.
# docs/operations.md has a runbook for each, under its name.
#
# Only primaries' counters are read: a replica mirrors some of them, and counts a slot's move as a deletion.
groups:
  - name: redis-lock
    rules:
      - alert: RedisLockUnwatched
        expr: up{job="redis-lock"} == 0 or redis_lock_discovery_up == 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "The exporter {{ $labels.instance }} is down, or cannot find the servers"
          runbook: docs/operations.md#redislockunwatched

      - alert: RedisLockNodeDown
        expr: redis_lock_up == 0
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.node }} does not answer"
          runbook: docs/operations.md#redislocknodedown

      - alert: RedisLockModuleMissing
        expr: redis_lock_module_version == 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.node }} runs without the lock module"
          runbook: docs/operations.md#redislockmodulemissing

      - alert: RedisLockRefusing
        expr: increase(redis_lock_errors_total{role="primary", code!="NOREPLICAS"}[5m]) > 0
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.node }} refuses requests with {{ $labels.code }}"
          runbook: docs/operations.md#redislockrefusing

      - alert: RedisLockJournalTrouble
        expr: redis_lock_journal_trouble > 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.node }} cannot use its journal, and grants nothing"
          runbook: docs/operations.md#redislockjournaltrouble

      # A failover gives a short burst, which leaves the window before `for` is over.
      # A reply that goes to an inbox is not among the server's errors, hence the module's own two counters.
      - alert: RedisLockNoReplicas
        expr: |
          sum without (code) (increase(redis_lock_errors_total{role="primary", code="NOREPLICAS"}[1m])) > 0
          or increase(redis_lock_noreplicas_total{role="primary"}[1m]) > 0
          or increase(redis_lock_confirm_timeouts_total{role="primary"}[1m]) > 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.node }} has too few replicas to grant or renew"
          runbook: docs/operations.md#redislocknoreplicas

      # Keep `for` above your lock.failover-grace.
      - alert: RedisLockLongGrace
        expr: redis_lock_grace_left_seconds{role="primary"} > 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.node }} is still in its grace, and grants nothing"
          runbook: docs/operations.md#redislocklonggrace

      - alert: RedisLockHoldsLapsed
        expr: |
          increase(redis_lock_expiries_total{role="primary"}[5m]) > 0
          or increase(redis_lock_disconnects_total{role="primary"}[5m]) > 0
        labels:
          severity: warning
        annotations:
          summary: "Holds on {{ $labels.node }} ran out without a release"
          runbook: docs/operations.md#redislockholdslapsed

      - alert: RedisLockLateRelease
        expr: increase(redis_lock_late_releases_total{role="primary"}[5m]) > 0
        labels:
          severity: critical
        annotations:
          summary: "Work outlived its lock on {{ $labels.node }}"
          runbook: docs/operations.md#redislocklaterelease

      - alert: RedisLockHoldsDeleted
        expr: |
          increase(redis_lock_deletions_total{role="primary"}[5m]) > 0
          or increase(redis_lock_evictions_total{role="primary"}[5m]) > 0
        labels:
          severity: critical
        annotations:
          summary: "Locks on {{ $labels.node }} were deleted, flushed or evicted while they were held"
          runbook: docs/operations.md#redislockholdsdeleted
