- name: first come, first served
  steps:
    - acquire: gate
    - {acquire: a, wait: 30000, pending: true}
    - info: {waiters: 1}
    - {acquire: b, client: other, wait: 30000, pending: true}
    - info: {waiters: 2}
    - {acquire: c, wait: 30000, pending: true}
    - info: {waiters: 3}
    - release: gate
    - result: a
    - release: a
    - result: b
    - release: b
    - result: c

- name: a timeout says why and leaves nothing
  steps:
    - {acquire: reader, shared: true}
    - mark:
    - {acquire: a, wait: 200, error: {kind: busy, reason: held}}
    - elapsed: 195
    - {acquire: writer, wait: 30000, pending: true}
    - info: {waiters: 1}
    - {acquire: b, shared: true, error: {kind: busy, reason: queue}}
    - release: reader
    - result: writer
    - release: writer
    - free: $k

- name: a cancelled wait leaves nothing
  steps:
    - acquire: a
    - {acquire: b, wait: 600000, pending: true}
    - info: {waiters: 1}
    - cancel: b
    - {result: b, error: cancelled}
    - info: {waiters: 0}
    - release: a
    - free: $k

- name: a cancelled request that is still on its way leaves nothing
  steps:
    - acquire: first
    - release: first
    - proxy: hang
    - {acquire: a, ttl: 600000, wait: 600000, pending: true}
    - proxy: holding
    - cancel: a
    - proxy: mend
    - {result: a, error: cancelled}
    - info: null

- name: an acquire that arrives after its release in the background is released again
  steps:
    - proxy: strand
    - {acquire: a, ttl: 600000, error: other}
    - proxy: mend
    - proxy: stray_granted
    - info: null

- name: closing ends waits, and running work keeps its lock until it ends
  steps:
    - {acquire: rival, client: other}
    - {acquire: a, keys: [$k-2], ttl: 2400}
    - {lost: a, pending: true}
    - {acquire: b, wait: 600000, pending: true}
    - info: {waiters: 1}
    - {close: main, timeout: 30000, pending: true}
    - {result: a, expect: {reason: closed}}
    - {result: b, error: closed}
    - info: {waiters: 0}
    - {acquire: c, error: closed}
    - {info: {holders: [{age: {above: 3000}}]}, key: $k-2}
    - {check: a, error: {kind: lost, reason: closed}}
    - {execute: a, command: [SET, $k-text, last words]}
    - unanswered: main
    - release: a
    - {result: main, expect: {complete: true}}
    - free: $k-2

- name: work that outlasts the closing is left to lapse, and never released
  steps:
    - {acquire: a, ttl: 2400}
    - {acquire: kept, keys: [$k-2], ttl: 2400, max_hold: 600000, keepalive: true}
    - mark:
    - {close: main, expect: {complete: false}}
    - elapsed: 2300
    - {redis: EXISTS $k $k-2, expect: 2}
    - {release: a, error: {kind: lost, reason: closed}}
    - info: null
    - {info: null, key: $k-2}
    - {until: LOCK.LOG MATCH $k, expect: [{event: expired}]}

- name: nested holds in opposite orders are a deadlock
  steps:
    - {acquire: a, keys: [$k]}
    - {acquire: b, keys: [$k-2], client: other}
    - {acquire: a2, keys: [$k-2], inside: a, wait: 600000, pending: true}
    - {info: {waiters: 1}, key: $k-2}
    - {acquire: b2, keys: [$k], client: other, inside: b, wait: 600000, error: {kind: deadlock, message: {contains: $k}}}
    - release: b
    - result: a2
    - release: a2
    - release: a
    - free: $k

- name: holds of other callers are no deadlock
  steps:
    - {acquire: a, keys: [$k]}
    - {acquire: b, keys: [$k-2], client: other}
    - {acquire: a2, keys: [$k-2], wait: 30000, pending: true}
    - {info: {waiters: 1}, key: $k-2}
    - {acquire: b2, keys: [$k], client: other, wait: 1200, error: busy}
    - release: b
    - result: a2

- name: waiting until the present holds have ended
  servers: [resp2, resp3, cluster]
  steps:
    - {wait_free: main, expect: {free: true}}
    - {acquire: a, shared: true}
    - {acquire: b, shared: true, min_hold: 60000}
    - {wait_free: main, expect: {free: false}}
    - {wait_free: main, wait: 100, expect: {free: false}}
    - {wait_free: watcher, wait: 30000, pending: true}
    - release: a
    - {wait_free: main, wait: 100, expect: {free: false}}
    - info: {waiters: 0}
    - unanswered: watcher
    - release: b
    - {result: watcher, expect: {free: true}}
