# One server for locks. docs/containers.md says how to use this file, and what is tested.
apiVersion: v1
kind: Service
metadata:
  name: locks
spec:
  selector:
    app: locks
  ports:
    - port: 6379
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: locks
spec:
  serviceName: locks
  # A second pod would be a second primary, and so give each lock a second owner.
  replicas: 1
  selector:
    matchLabels:
      app: locks
  template:
    metadata:
      labels:
        app: locks
    spec:
      containers:
        - name: redis
          image: redis-lock
          # The password is in the file, since `ps` would show an argument.
          args: [/etc/locks/redis.conf, --loadmodule, /usr/local/lib/redis-lock/libredis_lock.so]
          env:
            - name: REDISCLI_AUTH
              valueFrom:
                secretKeyRef: {name: locks, key: password}
          ports:
            - containerPort: 6379
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: config, mountPath: /etc/locks, readOnly: true}
          # No probe takes a lock: a server in its grace grants none, but its holders must reach it to renew.
          # Each second before the pod is ready comes out of their leases.
          readinessProbe:
            exec:
              command: [sh, -c, 'test "$(redis-cli PING)" = PONG']
            periodSeconds: 1
            timeoutSeconds: 5
            failureThreshold: 10
          livenessProbe:
            tcpSocket: {port: 6379}
      volumes:
        - name: config
          secret:
            secretName: locks
            items:
              - {key: redis.conf, path: redis.conf}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests:
            storage: 1Gi
