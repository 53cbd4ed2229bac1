- name: holds, waits, renews and writes with the user's settings
  servers: [resp2, resp3, tls, acl, sentinel, cluster, secure_sentinel, secure_cluster, plain_sentinel]
  steps:
    - {acquire: a, ttl: 2400, meta: web-1, wait: 30000}
    - info: {holders: [{owner: "${a.owner}", fence: "${a.fence}", meta: web-1, limit: 1}]}
    - {acquire: b, wait: 30000, pending: true}
    - info: {waiters: 1}
    - renewed: $k
    - release: a
    - {result: b, expect: {fence: {above: "${a.fence}"}, owner: {not: "${a.owner}"}}}
    - {acquire: c, error: {kind: busy, reason: held}}
    - release: b
    - free: $k

- name: a prefix goes before every lock key
  steps:
    - {connect: main, prefix: "shop:"}
    - {acquire: a, keys: [$k-1, $k-2]}
    - {redis: "EXISTS shop:$k-1 shop:$k-2", expect: 2}
    - release: a
    - {redis: "EXISTS shop:$k-1 shop:$k-2", expect: 0}

- name: keys on every node
  servers: [cluster]
  steps:
    - repeat: 12
      steps:
        - {acquire: a$i, keys: [spread-$i]}
        - {acquire: b$i, keys: [spread-$i], wait: 30000, pending: true}
    - repeat: 12
      steps: [{release: a$i}, {result: b$i}, {release: b$i}]
    - {acquire: both, keys: [$k-1, $k-2]}
    - release: both
    - {acquire: apart, keys: [a, b], wait: 600000, error: other}

- name: an uncontended hold is two round trips
  steps:
    - acquire: first
    - release: first
    - sent: null
    - {acquire: a, wait: 30000}
    - check: a
    - release: a
    - sent: [ACQUIRE, RELEASE]

- name: many holds and waits share a few connections
  steps:
    - repeat: 60
      steps: [{acquire: h$i, keys: [$k-$i]}]
    - acquire: gate
    - repeat: 60
      steps: [{acquire: w$i, wait: 30000, shared: true, pending: true}]
    - info: {waiters: 60}
    - release: gate
    - repeat: 60
      steps: [{result: w$i}]
    - connections: {below: 7} # Five, and one for the user's own client.

- name: every node of the cluster is replaced
  servers: [lone_cluster]
  steps:
    - acquire: a
    - release: a
    - join_successor:
    - use: main
    - use: main
    - kill_predecessor:
    - {acquire: b, wait: 25000}
    - release: b
