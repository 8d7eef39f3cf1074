# The roles that each Tenant binds in its own namespaces; none is bound across the cluster. They
# replace the built-in `edit`, which can write NetworkPolicies and impersonate ServiceAccounts. Each
# also has the verb `confined`, so that nobody holds its permissions outside the guard.
#
# A kind added here is open to every tenant. For one tenant, use its spec.extraKinds.
---
# Grants nothing: it makes the guard apply to its holders.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: tandem:tenant-confined
rules:
  - apiGroups: [tandem.gitops]
    resources: [guard]
    verbs: [confined]
---
# Members with the role view. They cannot read Secrets.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: tandem:tenant-view
rules:
  - apiGroups: [tandem.gitops]
    resources: [guard]
    verbs: [confined]
  - apiGroups: [""]
    resources: [endpoints, events, limitranges, namespaces, pods/log, resourcequotas]
    verbs: [get, list, watch]
  - apiGroups: [apps, discovery.k8s.io, events.k8s.io, metrics.k8s.io, networking.k8s.io]
    resources: [controllerrevisions, endpointslices, events, networkpolicies, pods, replicasets]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [configmaps, persistentvolumeclaims, pods, serviceaccounts, services]
    verbs: [get, list, watch]
  - apiGroups: [apps]
    resources: [daemonsets, deployments, deployments/scale, statefulsets, statefulsets/scale]
    verbs: [get, list, watch]
  - apiGroups: [autoscaling, batch, networking.k8s.io, policy]
    resources: [cronjobs, horizontalpodautoscalers, ingresses, jobs, poddisruptionbudgets]
    verbs: [get, list, watch]
  - apiGroups: [argoproj.io]
    resources: [analysisruns, analysistemplates, experiments, rollouts, rollouts/scale, rollouts/status]
    verbs: [get, list, watch]
  - apiGroups: [configsync.gke.io]
    resources: [reposyncs]
    verbs: [get, list, watch]
---
# Members with the role edit.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: tandem:tenant-edit
rules:
  - apiGroups: [tandem.gitops]
    resources: [guard]
    verbs: [confined]
  - apiGroups: [""]
    resources: [endpoints, events, limitranges, namespaces, pods/log, resourcequotas]
    verbs: [get, list, watch]
  - apiGroups: [apps, discovery.k8s.io, events.k8s.io, metrics.k8s.io, networking.k8s.io]
    resources: [controllerrevisions, endpointslices, events, networkpolicies, pods, replicasets]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [configmaps, persistentvolumeclaims, pods, secrets, serviceaccounts, services]
    verbs: [get, list, watch, create, update, patch, delete, deletecollection]
  - apiGroups: [apps]
    resources: [daemonsets, deployments, deployments/scale, statefulsets, statefulsets/scale]
    verbs: [get, list, watch, create, update, patch, delete, deletecollection]
  - apiGroups: [autoscaling, batch, networking.k8s.io, policy]
    resources: [cronjobs, horizontalpodautoscalers, ingresses, jobs, poddisruptionbudgets]
    verbs: [get, list, watch, create, update, patch, delete, deletecollection]
  - apiGroups: [argoproj.io]
    resources: [analysisruns, analysistemplates, experiments, rollouts, rollouts/scale, rollouts/status]
    verbs: [get, list, watch, create, update, patch, delete, deletecollection]
  - apiGroups: [""]
    resources: [pods/attach, pods/exec, pods/portforward]
    verbs: [get, create]
  # The guard limits a patch to approving, pausing and retrying.
  - apiGroups: [configsync.gke.io]
    resources: [reposyncs]
    verbs: [get, list, watch, patch]
---
# The account that the tenant engine deploys as.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: tandem:tenant-deployer
rules:
  - apiGroups: [tandem.gitops]
    resources: [guard]
    verbs: [confined]
  - apiGroups: [""]
    resources: [endpoints, events, limitranges, namespaces, pods/log, resourcequotas]
    verbs: [get, list, watch]
  - apiGroups: [apps, discovery.k8s.io, events.k8s.io, metrics.k8s.io, networking.k8s.io]
    resources: [controllerrevisions, endpointslices, events, networkpolicies, pods, replicasets]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [configmaps, persistentvolumeclaims, pods, secrets, serviceaccounts, services]
    verbs: [get, list, watch, create, update, patch, delete, deletecollection]
  - apiGroups: [apps]
    resources: [daemonsets, deployments, deployments/scale, statefulsets, statefulsets/scale]
    verbs: [get, list, watch, create, update, patch, delete, deletecollection]
  - apiGroups: [autoscaling, batch, networking.k8s.io, policy]
    resources: [cronjobs, horizontalpodautoscalers, ingresses, jobs, poddisruptionbudgets]
    verbs: [get, list, watch, create, update, patch, delete, deletecollection]
  - apiGroups: [argoproj.io]
    resources: [analysisruns, analysistemplates, experiments, rollouts, rollouts/scale, rollouts/status]
    verbs: [get, list, watch, create, update, patch, delete, deletecollection]
  - apiGroups: [configsync.gke.io]
    resources: [reposyncs]
    verbs: [get, list, watch, patch]
  # Kubernetes lets it grant only the permissions that it holds, so it holds those that workloads
  # commonly need.
  - apiGroups: [rbac.authorization.k8s.io, coordination.k8s.io]
    resources: [leases, rolebindings, roles]
    verbs: [get, list, watch, create, update, patch, delete, deletecollection]
  - apiGroups: ["", events.k8s.io]
    resources: [events]
    verbs: [create, update, patch]
