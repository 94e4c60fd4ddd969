# Workers keep no state. Copy this for each queue that needs machines of its own.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: shop-worker
spec:
  replicas: 2
  selector:
    matchLabels: { app: shop, role: worker }
  template:
    metadata:
      labels: { app: shop, role: worker }
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "8471"
    spec:
      terminationGracePeriodSeconds: 40 # longer than SAGASTREAM_DRAIN_TIMEOUT
      enableServiceLinks: false # a Service named sagastream-kafka would set SAGASTREAM_KAFKA_* variables
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: worker
          image: shop:1
          args: [serve, --processes, auto, --role, worker, --queue, default]
          envFrom:
            - configMapRef: { name: shop }
            - secretRef: { name: shop }
          ports:
            - { name: probes, containerPort: 8471 }
          startupProbe:
            httpGet: { path: /livez, port: probes }
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: { path: /livez, port: probes }
            timeoutSeconds: 5
          readinessProbe:
            httpGet: { path: /readyz, port: probes }
            periodSeconds: 2
            timeoutSeconds: 5
          resources: # `auto` goes by the limits, and without them by the whole node
            requests: { cpu: 500m, memory: 256Mi }
            limits: { cpu: "1", memory: 1Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: state, mountPath: /var/lib/sagastream }
            - { name: tmp, mountPath: /tmp }
      volumes:
        - { name: state, emptyDir: {} }
        - { name: tmp, emptyDir: {} }
