- name: a hold passes to another client, once
  servers: [resp2, resp3, cluster]
  steps:
    - {acquire: a, ttl: 2400, limit: 4, weight: 2, seats: true, meta: web-1}
    - hand_over: a
    - {check: a, error: {kind: lost, reason: handed_over}}
    - release: a
    - {take_over: b, client: other, token: "${a.token}\n", expect: {owner: "${a.owner}", fence: "${a.fence}", seats: [0, 1]}}
    - {take_over: twin, token: "${a.token}", error: {kind: lost, reason: gone}}
    - info: {holders: [{age: {above: 3000}, meta: web-1, weight: 2}]}
    - {execute: b, command: [SET, $k-text, x]}
    - hand_over: b
    - {take_over: stale, token: "${a.token}", error: lost}
    - {take_over: c, token: "${b.token}", expect: {fence: "${a.fence}"}}
    - release: c
    - free: $k

- name: a hold that nobody takes over lasts its ttl, and closing does not wait for it
  steps:
    - {acquire: a, keys: [$k, $k-2], ttl: 2400}
    - mark:
    - hand_over: a
    - {close: main, timeout: 0, expect: {complete: true}}
    - info: null
    - elapsed: 2390
    - {take_over: b, client: other, token: "${a.token}", error: {kind: lost, reason: gone}}
    - free: $k-2

- name: a converted hold passes as what it has become
  steps:
    - {acquire: a, shared: true}
    - {convert: a, limit: 1}
    - hand_over: a
    - {take_over: b, token: "${a.token}", expect: {fence: "${a.fence}"}}
    - {convert: b, shared: true}
    - hand_over: b
    - {take_over: c, token: "${b.token}"}
    - info: {holders: [{limit: null}]}
    - release: c

- name: a hold that is gone is not handed over, and is not granted again
  steps:
    - acquire: a
    - redis: LOCK.BREAK $k ALL
    - {hand_over: a, error: {kind: lost, reason: gone}}
    - info: null

- name: what cannot pass stays where it is
  steps:
    - {acquire: outer, reentrant: true}
    - {acquire: inner, inside: outer, reentrant: true}
    - {hand_over: inner, error: other}
    - {acquire: kept, keys: [$k-2], max_hold: 60000, keepalive: true}
    - {hand_over: kept, error: other}
    - check: inner
    - check: kept
    - {take_over: a, token: lock1.nonsense, error: {kind: other, message: {contains: token}}}
    - release: kept
    - release: inner
    - release: outer

- name: a take-over whose reply is dropped never makes two holders
  steps:
    - acquire: a
    - {proxy: drop, to: grant}
    - hand_over: a
    - proxy: dropped
    - {proxy: drop, to: RELEASE}
    - {take_over: b, token: "${a.token}", error: lost}
    - info: {holders: [{owner: "${a.owner}"}]}
