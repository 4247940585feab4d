# Needs the image in your registry, a volume claim `refgame-data`, and:
#   kubectl create secret generic refgame --from-literal=token=...
apiVersion: apps/v1
kind: Deployment
metadata:
  name: refgame
spec:
  replicas: 2
  selector:
    matchLabels: {app: refgame}
  template:
    metadata:
      labels: {app: refgame}
    spec:
      securityContext: {runAsNonRoot: true, fsGroup: 10001}
      containers:
        - name: refgame
          image: refgame:cpu
          args: ["images=/data"]
          env:
            - name: REFGAME_TOKEN
              valueFrom:
                secretKeyRef: {name: refgame, key: token}
          ports:
            - {name: http, containerPort: 8000}
          resources:
            requests: {cpu: "4", memory: 8Gi}
            limits: {memory: 8Gi}
          securityContext: {allowPrivilegeEscalation: false}
          # The first start reads every file, to take the fingerprint.
          startupProbe:
            httpGet: {path: /healthz, port: http}
            failureThreshold: 180
          readinessProbe:
            httpGet: {path: /readyz, port: http}
          livenessProbe:
            httpGet: {path: /healthz, port: http}
          volumeMounts:
            - {name: data, mountPath: /data, readOnly: true}
            - {name: cache, mountPath: /cache}
      volumes:
        - name: data
          persistentVolumeClaim: {claimName: refgame-data, readOnly: true}
        - name: cache
          emptyDir: {}
---
apiVersion: v1
kind: Service
metadata:
  name: refgame
spec:
  selector: {app: refgame}
  ports:
    - {port: 8000, targetPort: http}
