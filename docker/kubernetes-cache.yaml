# Builds one disk cache on several nodes. Each pod begins at another place in the data set, and
# passes over what the others have done. Needs the image, and a volume claim `refgame-data`.
apiVersion: batch/v1
kind: Job
metadata:
  name: refgame-cache
spec:
  completionMode: Indexed
  completions: 4
  parallelism: 4
  template:
    spec:
      restartPolicy: Never
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      enableServiceLinks: false
      containers:
        - name: refgame
          image: refgame:cpu
          command: [refgame]
          args: [cache, build, /data, --pixels, "128"]
          env:
            - {name: WORLD_SIZE, value: "4"}  # As many as `completions`.
            - name: RANK
              valueFrom:
                fieldRef:
                  fieldPath: metadata.annotations['batch.kubernetes.io/job-completion-index']
            # A little less than the volume below. Change the two together.
            - {name: REFGAME_CACHE_LIMIT, value: 95GB}
          resources:
            requests: {cpu: "4", memory: 4Gi}
            limits: {memory: 4Gi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /data, readOnly: true}
            - {name: cache, mountPath: /cache}
      volumes:
        - name: data
          persistentVolumeClaim: {claimName: refgame-data, readOnly: true}
        - name: cache
          persistentVolumeClaim: {claimName: refgame-cache}
---
# Its file system must support `flock` across nodes, as NFS 4 does.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: refgame-cache
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests: {storage: 100G}
