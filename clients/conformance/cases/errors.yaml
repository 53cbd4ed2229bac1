# Each waits for ten minutes, so an error that was retried fails the case.
- name: the module is not loaded
  servers: [no_module]
  steps:
    - {acquire: a, wait: 600000, error: {kind: no_module, message: {contains: module is not loaded}}}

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
