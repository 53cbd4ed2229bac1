# A nightly job that runs once, even if Kubernetes starts it twice or several clusters have it.
apiVersion: batch/v1
kind: CronJob
metadata:
  name: nightly
spec:
  schedule: 0 3 * * *
  timeZone: Etc/UTC
  # With --wait, this must stay below --min-hold, or a late pod would run the job again.
  startingDeadlineSeconds: 120
  jobTemplate:
    spec:
      template:
        spec:
          restartPolicy: Never
          containers:
            - name: job
              # Use your job's own image, with /usr/local/bin/redis-lock copied into it.
              image: redis-lock
              command:
                [redis-lock, run, nightly, --wait, 5m, --min-hold, 10m, --max-hold, 2h, --free-on-failure, --busy-exit, '0']
              args: [--, sh, -c, 'echo "ran with fence $LOCK_FENCE"']
              env:
                - {name: REDIS_URL_FILE, value: /etc/locks/url}
              volumeMounts:
                - {name: url, mountPath: /etc/locks, readOnly: true}
          volumes:
            - name: url
              secret:
                secretName: locks
                items:
                  - {key: url, path: url}
