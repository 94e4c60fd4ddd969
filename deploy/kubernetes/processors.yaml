# The volume only shortens a restart: a pod that loses it restores its tables from Kafka.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: shop-processor
spec:
  replicas: 2 # times the processes of each, up to the number of partitions
  serviceName: shop-processor
  podManagementPolicy: Parallel
  selector:
    matchLabels: { app: shop, role: processor }
  template:
    metadata:
      labels: { app: shop, role: processor }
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
        - name: processor
          image: shop:1
          args: [serve, --processes, auto, --role, "processor,worker,listener,agents"]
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
            requests: { cpu: "2", memory: 2Gi }
            limits: { cpu: "2", memory: 2Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: state, mountPath: /var/lib/sagastream }
            - { name: tmp, mountPath: /tmp }
      volumes:
        - { name: tmp, emptyDir: {} }
  volumeClaimTemplates:
    - metadata:
        name: state
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: { storage: 10Gi }
---
apiVersion: v1
kind: Service
metadata:
  name: shop-processor
spec:
  clusterIP: None
  selector: { app: shop, role: processor }
  ports:
    - { name: probes, port: 8471 }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: shop-processor
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app: shop, role: processor }
