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

- name: a release that fails is reported, and is retried until the server is back
  steps:
    - {acquire: a, ttl: 600000, wait: 30000}
    - {acquire: kept, keys: [$k-2], ttl: 30000, max_hold: 600000, keepalive: true}
    - {acquire: beside, keys: [$k-3], ttl: 30000, max_hold: 600000, keepalive: true}
    - proxy: refuse
    - {release: kept, pending: true}
    - {release: a, error: release}
    - {result: kept, error: release}
    - proxy: mend
    - info: null
    - {info: null, key: $k-2}
    - {redis: LOCK.LOG MATCH $k*, expect: []}
    - release: beside

- name: connections that die in silence cost neither a lease nor a release
  steps:
    - {acquire: a, ttl: 5000}
    - renewed: $k
    - proxy: die
    - info: {holders: [{age: {above: 7000}}]}
    - check: a
    - proxy: die
    - release: a
    - free: $k

- name: connections that die in silence do not use up a wait
  steps:
    - acquire: first
    - release: first
    - proxy: die
    - {acquire: a, wait: 3000}
    - {acquire: b, wait: 4500, pending: true}
    - info: {waiters: 1}
    - proxy: die
    - redis: LOCK.RELEASE $k ${a.owner}
    - result: b

- name: a grant that comes after its caller gave up is released
  steps:
    - acquire: first
    - release: first
    - proxy: hang
    - {acquire: a, ttl: 600000, wait: 1500, pending: true}
    - proxy: holding
    - retried_on_a_new_connection:
    - proxy: mend
    - result: a
    - release: a
    - info: null

- name: an inbox that dies in silence while it owes a renewal does not cost the lease
  servers: [scratch_confirmed]
  steps:
    - redis: CONFIG SET lock.confirm-timeout 60000
    # Some clients renew through the inbox only when several holds are due, or with keep-alive.
    - {acquire: bound, keys: [$k-bound], ttl: 5100, keepalive: true, max_hold: 60000, wait: 30000}
    - {acquire: a, ttl: 5100, wait: 30000}
    - replicas: freeze
    - renewed: $k
    - proxy: die
    - replicas: thaw
    - info: {holders: [{age: {above: 6500}}]}
    - check: a
    - check: bound

- name: a release does not queue behind grants and writes that wait for a replica
  servers: [scratch_confirmed]
  steps:
    - redis: CONFIG SET lock.confirm-timeout 60000
    - {acquire: a, wait: 30000}
    - {acquire: writer, keys: [$k-w]}
    - replicas: freeze
    - {execute: writer, command: [INCRBY, $k-count, "1"], pending: true}
    - {until: GET $k-count, expect: "1"}
    - repeat: 10
      steps: [{acquire: h$i, keys: [$k-$i], wait: 30000, pending: true}]
    - {until: DBSIZE, expect: {above: 3}}
    - release: a
    - free: $k
    - replicas: thaw
    - result: writer
    - repeat: 10
      steps: [{result: h$i}]

- name: a crowd of holds and writes outlasts replicas that stall
  servers: [scratch_confirmed]
  steps:
    - repeat: 300
      steps: [{acquire: h$i, keys: [$k-$i], ttl: 9000, wait: 30000, detached: true, pending: true}]
    - repeat: 300
      steps: [{result: h$i}]
    - {info: {holders: [{age: {above: 2500}}]}, key: $k-0}
    - replicas: freeze
    - {info: {holders: [{age: {above: 3700}}]}, key: $k-0}
    - replicas: thaw
    - repeat: 300
      steps: [{execute: h$i, command: [INCRBY, $k-count, "1"], pending: true}]
    - repeat: 300
      steps: [{result: h$i}]
    - {info: {holders: [{age: {above: 9000}}]}, key: $k-299}
    - repeat: 300
      steps: [{check: h$i}, {release: h$i}]
    - {redis: KEYS *, expect: [$k-count]}

- name: a guarded write that waits for a replica while its primary is demoted runs once
  servers: [scratch_confirmed]
  steps:
    - redis: CONFIG SET lock.confirm-timeout 60000
    - {acquire: a, wait: 30000}
    - replicas: freeze
    - {execute: a, command: [INCRBY, $k-count, "1"], pending: true}
    - {until: GET $k-count, expect: "1"}
    - redis: REPLICAOF 127.0.0.1 $port
    - redis: REPLICAOF NO ONE
    - replicas: thaw
    - {result: a, error: other}
    - {redis: GET $k-count, expect: "1"}

- name: a loosening that is not confirmed counts as done
  servers: [scratch_confirmed]
  steps:
    - redis: CONFIG SET lock.confirm-timeout 300
    - {acquire: a, wait: 30000}
    - replicas: freeze
    - {convert: a, shared: true, error: other}
    - replicas: thaw
    - info: {holders: [{limit: null}]}
    - {acquire: b, inside: a, reentrant: true, error: {kind: {not: lost}}}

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

- name: a failover is followed although the first Sentinel has vanished
  servers: [proxied_sentinel]
  steps:
    - {acquire: a, ttl: 24000}
    - proxy: vanish
    - fail_over:
    - renewed: $k
    - check: a
    - release: a
    - free: $k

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
