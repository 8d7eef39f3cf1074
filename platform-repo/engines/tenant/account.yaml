# The tenant engine has no permissions outside this namespace. It deploys by impersonating each
# tenant's ServiceAccount, and each Tenant grants it that permission. The root engine grants
# it what each RepoSync needs, in that RepoSync's namespace.
apiVersion: v1
kind: Namespace
metadata:
  name: argocd
  labels:
    pod-security.kubernetes.io/enforce: restricted
    pod-security.kubernetes.io/warn: restricted
    pod-security.kubernetes.io/audit: restricted
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: engine-tenant
  namespace: argocd
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: tandem:engine-tenant
  namespace: argocd
rules:
  - apiGroups: [argoproj.io]
    resources: [applications, applicationsets]
    verbs: [get, list, watch, create, update, patch, delete]
  - apiGroups: [argoproj.io]
    resources: [applicationsets/status, applicationsets/finalizers]
    verbs: [get, update, patch]
  - apiGroups: [argoproj.io]
    resources: [appprojects]
    verbs: [get, list, watch, update, patch]
  # Credentials, settings and the engine's inventories.
  - apiGroups: [""]
    resources: [configmaps, secrets]
    verbs: [get, list, watch, create, update, patch, delete]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, list, watch, create, update, patch]
  - apiGroups: ["", events.k8s.io]
    resources: [events]
    verbs: [get, list, watch, create, update, patch]
  # The root engine's claims.
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [roles]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: tandem:engine-tenant
  namespace: argocd
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: "tandem:engine-tenant"}
subjects:
  - {kind: ServiceAccount, name: engine-tenant, namespace: argocd}
