# Each waits for ten minutes, so an error that was retried fails the case.
- name: the module is not loaded
  servers: [no_module]
  steps:
    - {acquire: a, wait: 600000, error: {kind: no_module, message: {contains: module is not loaded}}}

- name: the module is older than the client
  servers: [old_module]
  steps:
    - {acquire: a, wait: 600000, error: {kind: no_module, message: {contains: older than this client}}}
    - free: $k

- name: a server that cannot use its journal
  servers: [no_journal]
  steps:
    - {acquire: a, wait: 600000, error: unsafe}

- name: bad input
  steps:
    - {acquire: a, ttl: 0, wait: 600000, error: {kind: other, message: {contains: ttl}}}
    - {acquire: b, keys: [], wait: 600000, error: other}
    - {acquire: c, limit: 2, weight: 3, wait: 600000, error: other}
    - {acquire: d, keepalive: true, wait: 600000, error: other}
    - {acquire: f, shared: true, limit: 2, wait: 600000, error: other}
    - free: $k
    - redis: SET $k data
    - {acquire: e, wait: 600000, error: {kind: other, message: {contains: WRONGTYPE}}}

- name: a key that the user may not touch
  servers: [acl]
  steps:
    - {connect: main, prefix: "other:"}
    - {acquire: a, wait: 600000, error: other}

- name: a full queue
  servers: [scratch]
  steps:
    - redis: CONFIG SET lock.max-waiters 1
    - acquire: a
    - {acquire: b, wait: 600000, pending: true}
    - info: {waiters: 1}
    - {acquire: c, wait: 600000, error: {kind: other, message: {contains: LOCKFULL}}}

- name: a guarded write cannot pass for an option
  steps:
    - acquire: a
    - {execute: a, command: [release, SET, $k-text, x], error: other}
    - {execute: a, command: [FENCE, "1", SET, $k-text, x], error: other}
    - {redis: EXISTS $k $k-text, expect: 1}
    - release: a
