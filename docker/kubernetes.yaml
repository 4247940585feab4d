# Replicas that add up. Needs the image in your registry, a volume claim `refgame-data`, and:
#   kubectl create secret generic refgame --from-literal=token=...
# Trainers list every replica: http://refgame-0.refgame:8000, http://refgame-1.refgame:8000
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: refgame
spec:
  replicas: 2
  serviceName: refgame
  # A first start reads every file, and no replica needs another.
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app: refgame}
  template:
    metadata:
      labels: {app: refgame}
    spec:
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      # Otherwise a Service's name may turn into one of our REFGAME_ variables.
      enableServiceLinks: false
      # Enough for preStop, --stop-timeout and the exit.
      terminationGracePeriodSeconds: 35
      containers:
        - name: refgame
          image: refgame:cpu
          args: ["images=/data"]
          env:
            - name: REFGAME_TOKEN
              valueFrom:
                secretKeyRef: {name: refgame, key: token}
            # A little less than the volume below. Change the two together.
            - {name: REFGAME_CACHE_LIMIT, value: 95GB}
          ports:
            - {name: http, containerPort: 8000}
          resources:
            requests: {cpu: "4", memory: 8Gi}
            limits: {memory: 8Gi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          # The first start reads every file, to take the fingerprint.
          startupProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            periodSeconds: 10
            failureThreshold: 180
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          # Requests still arrive until every node has heard that the pod is leaving.
          lifecycle:
            preStop:
              exec: {command: [sleep, "5"]}
          volumeMounts:
            - {name: data, mountPath: /data, readOnly: true}
            - {name: cache, mountPath: /cache}
      volumes:
        - name: data
          persistentVolumeClaim: {claimName: refgame-data, readOnly: true}
  volumeClaimTemplates:
    - metadata: {name: cache}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 100G}
---
# It has no address of its own, and gives each replica a name.
apiVersion: v1
kind: Service
metadata:
  name: refgame
spec:
  clusterIP: None
  selector: {app: refgame}
  ports:
    - {port: 8000, targetPort: http}
---
# One address for plain HTTP, where any replica may answer.
apiVersion: v1
kind: Service
metadata:
  name: refgame-any
spec:
  selector: {app: refgame}
  ports:
    - {port: 8000, targetPort: http}
