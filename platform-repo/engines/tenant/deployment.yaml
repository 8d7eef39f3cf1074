# High availability by leader election: one replica leads, and the other takes over when it stops.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: engine-tenant
  namespace: argocd
  labels:
    app.kubernetes.io/name: engine-tenant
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
      app.kubernetes.io/name: engine-tenant
  template:
    metadata:
      labels:
        app.kubernetes.io/name: engine-tenant
        app.kubernetes.io/part-of: tandem
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9090"
    spec:
      serviceAccountName: engine-tenant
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
              app.kubernetes.io/name: engine-tenant
      containers:
        - name: engine-tenant
          image: registry.example.com/tandem:0.1.0
          command: [engine-tenant]
          args: [run, --namespace=argocd, --listen=:8080, --log-format=json, --cache-dir=/cache]
          env:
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
            requests: {cpu: 100m, memory: 256Mi, ephemeral-storage: 4Gi}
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
  name: engine-tenant
  namespace: argocd
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: engine-tenant
---
apiVersion: v1
kind: Service
metadata:
  name: engine-tenant
  namespace: argocd
spec:
  selector:
    app.kubernetes.io/name: engine-tenant
  ports:
    - {name: http, port: 80, targetPort: http}
