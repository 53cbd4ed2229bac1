- name: the reply to a try is dropped
  steps:
    - {proxy: drop, to: grant}
    - acquire: a
    - proxy: dropped
    - info: {holders: [{owner: "${a.owner}", fence: "${a.fence}"}]}
    - release: a
    - free: $k

- name: a grant from the queue is dropped
  steps:
    - redis: LOCK.ACQUIRE $k 60000 OWNER rival
    - {acquire: a, wait: 30000, pending: true}
    - info: {waiters: 1}
    - {proxy: drop, to: grant}
    - redis: LOCK.RELEASE $k rival
    - result: a
    - proxy: dropped
    - info: {holders: [{owner: "${a.owner}", fence: "${a.fence}"}]}

- name: the reply to a release is dropped
  steps:
    - acquire: a
    - {proxy: drop, to: RELEASE}
    - release: a
    - proxy: dropped
    - free: $k

- name: a guarded write whose reply is dropped runs once
  steps:
    - acquire: a
    - {proxy: drop, to: EXEC}
    - {execute: a, command: [INCRBY, $k-count, "1"], error: other}
    - release: a
    - {redis: GET $k-count, expect: "1"}

- name: holds and waits outlive their connections
  steps:
    - {acquire: a, ttl: 2400}
    - {acquire: b, wait: 30000, pending: true}
    - info: {waiters: 1}
    - proxy: cut
    - renewed: $k
    - release: a
    - result: b

- name: a release that fails is reported
  steps:
    - acquire: a
    - proxy: refuse
    - {release: a, error: release}

- name: NOREPLICAS is waited out
  servers: [scratch]
  steps:
    - redis: CONFIG SET lock.confirm-replicas 1
    - {acquire: a, wait: 30000, pending: true}
    - refused: NOREPLICAS
    - {acquire: b, error: {kind: other, message: {contains: replica}}}
    - redis: CONFIG SET lock.confirm-replicas 0
    - result: a

- name: a busy script is waited out
  servers: [scratch]
  steps:
    - acquire: first
    - release: first
    - redis: CONFIG SET busy-reply-threshold 10
    - script:
    - {acquire: a, wait: 30000, pending: true}
    - retried:
    - redis: SCRIPT KILL
    - result: a

- name: a grace is waited out
  servers: [scratch]
  steps:
    - acquire: first
    - release: first
    - redis: CONFIG SET lock.failover-grace 1500
    - redis: REPLICAOF 127.0.0.1 $port
    - redis: REPLICAOF NO ONE
    - {acquire: a, ttl: 1500, error: {kind: busy, reason: grace}}
    - {acquire: b, ttl: 1500, wait: 30000}

- name: FAILOVER behind a proxy
  servers: [pair]
  steps: &failover
    - {acquire: a, ttl: 9000}
    - {acquire: b, wait: 60000, pending: true}
    - info: {waiters: 1}
    - fail_over:
    - info: {waiters: 1, holders: [{owner: "${a.owner}"}]}
    - renewed: $k
    - release: a
    - {result: b, expect: {fence: {above: "${a.fence}"}}}
    - release: b
    - free: $k

- name: a Sentinel failover with confirmed grants
  servers: [sentinel, secure_sentinel]
  steps: *failover

- name: a long hold is kept while a replica is away and each renewal gives less than the ttl
  servers: [pair]
  steps:
    - {acquire: a, ttl: 4500}
    - redis: CONFIG SET lock.failover-grace 2200
    - kill_replica:
    - info: {holders: [{age: {above: 7000}}]}
    - check: a
    - release: a

- name: a slot moves
  servers: [cluster, secure_cluster]
  steps:
    - {acquire: a, ttl: 3000}
    - {acquire: b, client: other, wait: 30000, pending: true}
    - info: {waiters: 1}
    - move_slot: $k
    - info: {waiters: 1}
    - renewed: $k
    - release: a
    - {result: b, expect: {fence: {above: "${a.fence}"}}}
