# High availability by leader election: one replica leads, and the other takes over when it stops.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: engine-root
  namespace: config-management-system
  labels:
    app.kubernetes.io/name: engine-root
    app.kubernetes.io/part-of: tandem
spec:
  replicas: 2
  # An image that cannot start never replaces one that runs.
  strategy:
    type: RollingUpdate
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  minReadySeconds: 5
  selector:
    matchLabels:
      app.kubernetes.io/name: engine-root
  template:
    metadata:
      labels:
        app.kubernetes.io/name: engine-root
        app.kubernetes.io/part-of: tandem
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9090"
    spec:
      serviceAccountName: engine-root
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: engine-root
      containers:
        - name: engine-root
          image: registry.example.com/tandem:0.1.0
          command: [engine-root]
          args: [run, --listen=:8080, --log-format=json, --cache-dir=/cache]
          env:
            # `engine-root bootstrap` writes this ConfigMap, so that one repository can serve many
            # clusters.
            - name: TANDEM_CLUSTER_NAME
              valueFrom:
                configMapKeyRef: {name: cluster-identity, key: name}
            # Metrics need no token, so no Service publishes their port. An image that predates this
            # variable ignores it, where a flag would keep it from starting.
            - {name: TANDEM_METRICS_LISTEN, value: ":9090"}
          ports:
            - {name: http, containerPort: 8080}
            - {name: metrics, containerPort: 9090}
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 3
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            # The storage is for the Git mirrors and the renderers' files.
            requests: {cpu: 100m, memory: 256Mi, ephemeral-storage: 2Gi}
            limits: {memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: cache, mountPath: /cache}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: cache, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: engine-root
  namespace: config-management-system
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: engine-root
