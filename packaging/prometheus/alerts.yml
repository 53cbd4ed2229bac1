# Alerts for `redis-lock metrics`, scraped as the job redis-lock at least every 30 s.
# docs/runbooks.md has a runbook for each, under its name.
#
# The rules read a node's state, or how long ago an incident was. So they fire with no traffic, and across a restart.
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
          runbook: docs/runbooks.md#redislockunwatched

      - alert: RedisLockNodeDown
        expr: redis_lock_up == 0
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.node }} does not answer"
          runbook: docs/runbooks.md#redislocknodedown

      - alert: RedisLockModuleMissing
        expr: redis_lock_module_version == 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.node }} runs without the lock module"
          runbook: docs/runbooks.md#redislockmodulemissing

      # Some refusals depend on the request, and show only as errors.
      - alert: RedisLockRefusing
        expr: |
          redis_lock_refusing{role="primary", code!="NOREPLICAS"} > 0
          or increase(redis_lock_errors_total{role="primary", code!="NOREPLICAS"}[5m]) > 0
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.node }} refuses requests with {{ $labels.code }}"
          runbook: docs/runbooks.md#redislockrefusing

      - alert: RedisLockJournalTrouble
        expr: redis_lock_journal_trouble > 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.node }} cannot use its journal, and grants nothing"
          runbook: docs/runbooks.md#redislockjournaltrouble

      # A failover gives a short burst, which leaves the window before `for` is over.
      # A reply that goes to an inbox is not among the server's errors, hence the module's own two counters.
      - alert: RedisLockNoReplicas
        expr: |
          sum without (code) (redis_lock_refusing{role="primary", code="NOREPLICAS"}) > 0
          or sum without (code) (increase(redis_lock_errors_total{role="primary", code="NOREPLICAS"}[1m])) > 0
          or increase(redis_lock_noreplicas_total{role="primary"}[1m]) > 0
          or increase(redis_lock_confirm_timeouts_total{role="primary"}[1m]) > 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.node }} has too few replicas or witnesses to grant or renew"
          runbook: docs/runbooks.md#redislocknoreplicas

      # Keep `for` above your lock.failover-grace.
      - alert: RedisLockLongGrace
        expr: redis_lock_grace_left_seconds{role="primary"} > 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.node }} is still in its grace, and grants nothing"
          runbook: docs/runbooks.md#redislocklonggrace

      - alert: RedisLockInterrupted
        expr: redis_lock_incident_age_seconds{event=~"grace|stopped|restarted"} < 5 * 60
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.node }} granted nothing for a while ({{ $labels.event }})"
          runbook: docs/runbooks.md#redislockinterrupted

      - alert: RedisLockJobKilled
        expr: redis_lock_incident_age_seconds{event="killed"} < 5 * 60
        labels:
          severity: critical
        annotations:
          summary: "A job was killed, because it could not keep its lock on {{ $labels.node }}"
          runbook: docs/runbooks.md#redislockjobkilled

      - alert: RedisLockJobSkipped
        expr: redis_lock_incident_age_seconds{event="skipped"} < 5 * 60
        labels:
          severity: critical
        annotations:
          summary: "A job did not run, because it could not get its lock on {{ $labels.node }}"
          runbook: docs/runbooks.md#redislockjobskipped

      - alert: RedisLockHoldsLost
        expr: redis_lock_incident_age_seconds{event="lost"} < 5 * 60
        labels:
          severity: warning
        annotations:
          summary: "A failover or a loss of power took holds from their owners on {{ $labels.node }}"
          runbook: docs/runbooks.md#redislockholdslost

      - alert: RedisLockHoldsLapsed
        expr: redis_lock_incident_age_seconds{event="lapsed"} < 5 * 60
        labels:
          severity: warning
        annotations:
          summary: "Holds on {{ $labels.node }} ran out without a release"
          runbook: docs/runbooks.md#redislockholdslapsed

      - alert: RedisLockLateRelease
        expr: redis_lock_incident_age_seconds{event="late_release"} < 5 * 60
        labels:
          severity: critical
        annotations:
          summary: "Work outlived its lock on {{ $labels.node }}"
          runbook: docs/runbooks.md#redislocklaterelease

      - alert: RedisLockHoldsDeleted
        expr: redis_lock_incident_age_seconds{event="deleted"} < 5 * 60
        labels:
          severity: critical
        annotations:
          summary: "Locks on {{ $labels.node }} were deleted, flushed or evicted while they were held"
          runbook: docs/runbooks.md#redislockholdsdeleted

      # Keep the limit above your longest job. Drop the rule if leaders hold their locks for days.
      - alert: RedisLockOldHold
        expr: redis_lock_oldest_hold_seconds > 12 * 3600
        labels:
          severity: warning
        annotations:
          summary: "A hold on {{ $labels.node }} is over 12 hours old, so its job may hang"
          runbook: docs/runbooks.md#redislockoldhold
