# The gateway with its console, and the sink. It needs SAGASTREAM_TOKEN and SAGASTREAM_WAREHOUSE in the Secret.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: shop-console
spec:
  replicas: 1
  selector:
    matchLabels: { app: shop, role: console }
  template:
    metadata:
      labels: { app: shop, role: console }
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
        - name: console
          image: shop:1
          args: [serve, --processes, auto, --role, "gateway,sink"]
          envFrom:
            - configMapRef: { name: shop }
            - secretRef: { name: shop }
          env:
            - { name: SAGASTREAM_GATEWAY, value: "0.0.0.0:8470" }
          ports:
            - { name: http, containerPort: 8470 }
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
            requests: { cpu: 250m, memory: 256Mi }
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
---
apiVersion: v1
kind: Service
metadata:
  name: shop-console
spec:
  selector: { app: shop, role: console }
  ports:
    - { name: http, port: 8470 }
