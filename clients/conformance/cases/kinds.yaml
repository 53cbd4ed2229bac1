- name: defaults
  steps:
    - acquire: a
    - info: {holders: [{limit: 1, meta: "", state: held, ttl: {above: 15000, below: 30001}}]}
    - {acquire: b, inside: a, error: busy}

- name: shared and limit
  steps:
    - {acquire: a, shared: true}
    - {acquire: b, limit: 2}
    - info: {holders: [{limit: null}, {limit: 2}]}
    - {acquire: c, shared: true, error: busy}

- name: weight and seats
  servers: [resp2, resp3]
  steps:
    - {acquire: a, limit: 4, seats: true, expect: {seats: [0]}}
    - {acquire: b, limit: 4, weight: 2, seats: true, expect: {seats: [1, 2]}}
    - {acquire: c, limit: 4, weight: 2, seats: true, wait: 30000, pending: true}
    - info: {waiters: 1}
    - release: a
    - {result: c, expect: {seats: [0, 3]}}

- name: many keys, all or none
  steps:
    - {acquire: a, keys: [$k-2]}
    - {acquire: refused, keys: [$k, $k-2], error: busy}
    - free: $k
    - {acquire: b, keys: [$k, $k-2, $k], ttl: 2400, wait: 30000, pending: true}
    - info: {waiters: 1}
    - release: a
    - result: b
    - renewed: $k-2
    - release: b
    - free: $k
    - free: $k-2

- name: convert
  servers: [resp2, resp3]
  steps:
    - {acquire: a, shared: true}
    - {acquire: b, shared: true}
    - {convert: a, limit: 1, error: {kind: busy, reason: held}}
    - {convert: a, limit: 1, wait: 100, error: busy}
    - {convert: a, limit: 1, wait: 30000, pending: true}
    - info: {waiters: 1}
    - release: b
    - {result: a, expect: {fence: {above: "${b.fence}"}}}
    - info: {holders: [{limit: 1, fence: "${a.fence}"}]}
    - {convert: a, shared: true, expect: {fence: "${a.fence}"}}
    - info: {holders: [{limit: null}]}
    - redis: LOCK.BREAK $k ALL
    - {convert: a, limit: 1, error: {kind: lost, reason: gone}}

- name: renewals and writes follow the fence through conversions
  steps:
    - {acquire: a, shared: true, ttl: 2400}
    - repeat: 3
      steps:
        - {convert: a, limit: 1, wait: 30000}
        - renewed: $k
        - {execute: a, command: [INCRBY, $k-count, "1"]}
        - {convert: a, shared: true}
    - release: a

- name: re-entry
  steps:
    - {acquire: outer, reentrant: true}
    - {acquire: inner, inside: outer, reentrant: true, expect: {owner: "${outer.owner}", fence: "${outer.fence}"}}
    - {acquire: stranger, reentrant: true, error: busy}
    - {convert: inner, shared: true, error: other}
    - {acquire: reader, client: other, shared: true, error: busy}
    - release: inner
    - info: {holders: [{owner: "${outer.owner}"}]}
    - check: outer
    - release: outer
    - free: $k

- name: guarded write
  servers: [resp2, resp3]
  steps:
    - acquire: a
    - {execute: a, command: [INCRBY, $k-count, "5"], expect: {reply: 5}}
    - {execute: a, command: [GET, $k-count], expect: {reply: "5"}}
    - {execute: a, command: [LPUSH, $k-count, x], error: {kind: other, message: {contains: WRONGTYPE}}}
    - check: a
    - redis: LOCK.BREAK $k ALL
    - {execute: a, command: [INCRBY, $k-count, "5"], error: {kind: lost, reason: gone}}
    - {check: a, error: lost}
    - {redis: GET $k-count, expect: "5"}

- name: min_hold, and a release that ends it
  steps:
    - {acquire: failed, min_hold: 60000}
    - {release: failed, now: true}
    - {acquire: a, min_hold: 60000}
    - release: a
    - {acquire: b, error: {kind: busy, reason: minhold}}

- name: a max_hold below the default ttl
  steps:
    - {acquire: a, max_hold: 10000}
    - info: {holders: [{ttl: {above: 0, below: 10001}}]}
    - release: a

- name: beside a SET NX lock
  steps:
    - redis: SET $k token PX 60000
    - {acquire: a, legacy: true, error: {kind: busy, reason: legacy}}
    - {acquire: b, legacy: true, wait: 30000, pending: true}
    - redis: DEL $k
    - result: b

- name: leader election
  servers: [resp2, resp3, cluster]
  steps:
    - {leader: follower, expect: {meta: null, fence: null}}
    - {acquire: a, meta: "host-a:80"}
    - {leader: follower, expect: {meta: "host-a:80", fence: "${a.fence}"}}
    - {leader: follower, after: "${a.fence}", wait: 50, expect: {fence: null}}
    - {leader: follower, after: "${a.fence}", wait: 30000, pending: true}
    - {acquire: b, meta: "host-b:80", wait: 30000, pending: true}
    - info: {waiters: 1}
    - unanswered: follower
    - release: a
    - result: b
    - {result: follower, expect: {meta: "host-b:80", fence: "${b.fence}"}}

- name: a leader is found behind any number of older holders
  steps:
    - repeat: 120
      steps: [{redis: LOCK.ACQUIRE $k 30000 SHARED}]
    - {acquire: last, shared: true}
    - {acquire: a, shared: true, meta: newest}
    - {leader: follower, after: "${last.fence}", expect: {meta: newest, fence: "${a.fence}"}}

- name: who holds and who waits
  servers: [resp2, resp3, cluster]
  steps:
    - {inspect: main, expect: {info: null}}
    - {acquire: a, limit: 4, weight: 2, seats: true, meta: host-a}
    - {acquire: b, shared: true}
    - {acquire: c, wait: 30000, meta: host-c, pending: true}
    - info: {waiters: 1}
    - inspect: main
      expect:
        info:
          holders:
            - {owner: "${a.owner}", fence: "${a.fence}", limit: 4, weight: 2, seats: [0, 1], meta: host-a, state: held}
            - {owner: "${b.owner}", limit: null, weight: 1, seats: [], meta: "", ttl: {above: 15000, below: 30001}}
          queue: [{limit: 1, weight: 1, meta: host-c}]
    - release: a
    - release: b
    - result: c
