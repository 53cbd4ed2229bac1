- name: a break is told at the next renewal
  steps:
    - {acquire: a, ttl: 2400}
    - redis: LOCK.BREAK $k ALL
    - {acquire: rival, client: other}
    - {lost: a, expect: {reason: gone}}
    - {check: a, error: {kind: lost, reason: gone}}
    - {release: a, error: lost}
    - info: {holders: [{owner: "${rival.owner}"}]}

- name: a loss that no renewal saw is told by the release
  steps:
    - {acquire: a, keys: [$k, $k-2]}
    - redis: LOCK.BREAK $k-2 ALL
    - {release: a, error: {kind: lost, reason: gone}}
    - free: $k

- name: a hung server is told before the lease ends
  steps:
    - {acquire: a, ttl: 3000}
    - proxy: hang
    - {lost: a, expect: {reason: expired}}
    - {redis: "LOCK.CHECK $k ${a.owner}", expect: {above: 0}}
    - info: null
    - proxy: mend
    - {release: a, error: {kind: lost, reason: expired}}
    - free: $k

- name: a holder that has been told keeps its lock if the server comes back in time
  steps:
    - {acquire: a, ttl: 7000}
    - proxy: refuse
    - {lost: a, expect: {reason: expired}}
    - proxy: mend
    - info: {holders: [{age: {above: 7500}}]}
    - {check: a, error: {kind: lost, reason: expired}}
    - release: a

- name: a machine that has slept past the lease knows at once
  steps:
    - {acquire: a, ttl: 600000, wait: 30000}
    - {acquire: b, keys: [$k-2], ttl: 600000}
    - sleep: 601
    - {check: a, error: {kind: lost, reason: expired}}
    - {lost: b, expect: {reason: expired}}

- name: a tightening that the server has forgotten is a loss
  servers: [scratch]
  steps:
    - {acquire: a, shared: true, ttl: 6000}
    - {acquire: b, keys: [$k-2], shared: true}
    - redis: SAVE
    - {convert: a, limit: 1}
    - {convert: b, limit: 1}
    - redis: DEBUG RELOAD NOSAVE
    - {execute: b, command: [SET, $k-text, x], error: {kind: lost, reason: gone}}
    - {lost: a, expect: {reason: gone}}
    - info: {holders: [{limit: null}]}

- name: a hold lasts nearly to its max_hold, and work that ends in the notice is a success
  steps:
    - mark:
    - {acquire: a, ttl: 4000, max_hold: 4600}
    - {lost: a, expect: {reason: expired}}
    - elapsed: 3700
    - release: a

- name: a paused process loses a plain hold and keeps one with keep-alive
  steps:
    - {acquire: kept, ttl: 1500, max_hold: 60000, keepalive: true}
    - {acquire: plain, keys: [$k-2], ttl: 1500}
    - info: {holders: [{state: keepalive}]}
    - pause: 1800
    - {check: plain, error: lost}
    - check: kept
    - release: kept
    - free: $k

- name: keep-alive outlasts a proxy's idle timeout, and is bound again after a cut
  steps:
    - {proxy: idle, to: 2000}
    - {acquire: a, ttl: 9000, max_hold: 60000, keepalive: true}
    - until: LOCK.INFO $k
      expect: {holders: [{age: {above: 2400}}]}
    - {redis: LOCK.INFO $k, expect: {holders: [{state: keepalive}]}}
    - proxy: refuse
    - info: {holders: [{state: held}]}
    - proxy: mend
    - info: {holders: [{state: keepalive}]}
    - release: a
