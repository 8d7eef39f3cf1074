# The guard: the API server stops confined identities from changing what the root engine owns,
# whatever RBAC allows.
#
# The policy takes no parameter and no namespace selector: either would make it depend on a cache
# that is empty after a restart. It calls the authorizer instead, to check three verbs that mean
# nothing to Kubernetes:
#   confined  the caller is a tenant in this namespace
#   bypass    the caller is a cluster admin, who has every verb
#   own       the root engine claims this name
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: tandem-guard
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: ["*"]
        apiVersions: ["*"]
        operations: [CREATE, UPDATE, DELETE]
        resources: ["*/*"]
  matchConditions:
    # The first two lines exempt the control plane and the nodes by name, so that a slow webhook
    # authorizer cannot delay them. No Tenant may list such a name, and a caller who is also in a
    # team's group is not exempt. The API server evaluates every condition, even after a false one,
    # so each condition of each policy starts with these lines.
    #
    # Every account in the tenant engine's namespace is confined everywhere, even if it is made an
    # admin by mistake, and so is every RepoSync's. Only the root engine acts as rootsync-NAME.
    - name: confined
      expression: >-
        !(request.userInfo.username.matches('^system:([^:]+|(node|bootstrap|serviceaccount:kube-system):.+)$')
          && request.userInfo.?groups.orValue([]).all(it, it.startsWith('system:') && it != 'system:unauthenticated')) &&
        request.userInfo.username != 'system:serviceaccount:config-management-system:engine-root' && (
          request.userInfo.username.matches('^system:serviceaccount:(argocd:|config-management-system:ns-reconciler-)') || (
            !request.userInfo.username.startsWith('system:serviceaccount:config-management-system:rootsync-') &&
            authorizer.group('tandem.gitops').resource('guard').namespace(request.?namespace.orValue(''))
              .check('confined').allowed()
            && !authorizer.group('tandem.gitops').resource('guard').check('bypass').allowed()))
  variables:
    - name: old
      expression: "oldObject == null ? {} : oldObject.?metadata.orValue({})"
    - name: new
      expression: "object == null ? {} : object.?metadata.orValue({})"
    - name: oldAnnotations
      expression: variables.old.?annotations.orValue({})
    - name: newAnnotations
      expression: variables.new.?annotations.orValue({})
    # A request to delete a collection has no name; each of its objects is admitted in turn.
    - name: name
      expression: >-
        request.?name.orValue('') != '' ? request.name
          : variables.old.?name.orValue(variables.new.?name.orValue(''))
    - name: claimed
      expression: >-
        authorizer.serviceAccount('config-management-system', 'claims')
          .group(request.resource.group).resource(request.resource.resource)
          .namespace(request.?namespace.orValue('')).name(variables.name).check('own').allowed()
    # Ownership annotations count only on the object that they name, because a ReplicaSet inherits
    # its Deployment's annotations. Those that Config Sync wrote for a RepoSync are not root's.
    - name: marked
      expression: >-
        variables.oldAnnotations[?'configmanagement.gke.io/managed'].orValue('') == 'enabled'
        && variables.oldAnnotations[?'configsync.gke.io/resource-id'].orValue('') ==
          request.kind.group + '_' + request.kind.kind.lowerAscii() + '_'
          + (has(variables.old.namespace) ? variables.old.namespace + '_' : '') + variables.name
        && !(has(variables.old.namespace)
          && (variables.oldAnnotations[?'configsync.gke.io/manager'].orValue('') + '_').startsWith(variables.old.namespace + '_'))
    - name: engineAnnotations
      expression: >-
        ['argocd.argoproj.io/refresh', 'argocd.argoproj.io/application-set-refresh',
         'argocd.argoproj.io/deletion-approved', 'notified.notifications.argoproj.io']
    # The tenant engine reports on root's Applications: it may change status, operation, finalizers
    # and its own annotations.
    - name: bookkeeping
      expression: >-
        request.userInfo.username == 'system:serviceaccount:argocd:engine-tenant'
        && request.operation == 'UPDATE' && request.resource.group == 'argoproj.io'
        && request.resource.resource in ['applications', 'applicationsets', 'appprojects']
        && object.?spec == oldObject.?spec
        && variables.new.?labels == variables.old.?labels
        && variables.new.?ownerReferences == variables.old.?ownerReferences
        && [variables.oldAnnotations, variables.newAnnotations].all(annotations, annotations.all(key,
          key in variables.engineAnnotations || key.startsWith('tenant.tandem.gitops/')
          || variables.newAnnotations[?key] == variables.oldAnnotations[?key]))
    - name: updatesRepoSync
      expression: >-
        request.operation == 'UPDATE' && request.resource.group == 'configsync.gke.io'
        && request.resource.resource == 'reposyncs'
    # A team may approve, pause and retry its RepoSync. The tenant engine also sets the finalizer.
    - name: operatesRepoSync
      expression: >-
        variables.updatesRepoSync && object.?spec == oldObject.?spec
        && variables.new.?labels == variables.old.?labels
        && variables.new.?ownerReferences == variables.old.?ownerReferences
        && (variables.new.?finalizers == variables.old.?finalizers
          || request.userInfo.username == 'system:serviceaccount:argocd:engine-tenant')
        && [variables.oldAnnotations, variables.newAnnotations].all(annotations, annotations.all(key,
          variables.newAnnotations[?key] == variables.oldAnnotations[?key]
          || key.matches('^tandem[.]gitops/(approved|paused-until|sync-requested|skip-delete-hooks)([.]actor)?$')))
    - name: rollout
      expression: >-
        request.resource.group == 'argoproj.io' && request.resource.resource == 'rollouts' && object != null
          ? object.?spec.orValue({}) : {}
  validations:
    - expression: variables.bookkeeping || variables.operatesRepoSync || !(variables.marked || variables.claimed)
      reason: Forbidden
      message: the platform repository owns this object; change it there
    # Members and the tenant engine may patch RepoSyncs only in order to operate them.
    - expression: >-
        !variables.updatesRepoSync || variables.operatesRepoSync
        || authorizer.group('configsync.gke.io').resource('reposyncs').namespace(request.namespace).check('create').allowed()
      reason: Forbidden
      message: changing a RepoSync needs the permission to create one; ask the platform team
    - expression: >-
        ['configmanagement.gke.io/managed', 'configsync.gke.io/resource-id', 'configsync.gke.io/manager'].all(key,
          !(key in variables.newAnnotations) || variables.newAnnotations[?key] == variables.oldAnnotations[?key])
        && (!('configmanagement.gke.io/managed' in variables.newAnnotations)
          || variables.newAnnotations[?'configsync.gke.io/manager'] == variables.oldAnnotations[?'configsync.gke.io/manager'])
        && ['tandem.gitops/engine', 'tandem.gitops/claims'].all(key,
          variables.new.?labels[?key].orValue('tenant') in ['tenant', variables.old.?labels[?key].orValue('')])
      reason: Forbidden
      message: only the root engine may set its ownership marks; remove them
    # The root engine writes the permissions of RepoSyncs and of RootSyncs with roleRefs. It finds
    # them by these labels, and needs these names.
    - expression: >-
        [variables.old, variables.new].all(metadata,
          !['tandem.gitops/reposync-grant', 'tandem.gitops/rootsync-grant'].exists(key, key in metadata.?labels.orValue({})))
        && !(request.resource.group == 'rbac.authorization.k8s.io' && request.operation != 'DELETE'
          && variables.name.matches('^tandem:(reposync|rootsync):'))
      reason: Forbidden
      message: only the root engine may write the permissions that it grants; use another name and label
    # The autoscaler is not confined, and would scale the object on the tenant's behalf.
    - expression: >-
        request.resource.group != 'autoscaling' || request.resource.resource != 'horizontalpodautoscalers'
        || object == null || [object.spec.scaleTargetRef].all(target,
          !authorizer.serviceAccount('config-management-system', 'claims')
            .group(target.?apiVersion.orValue('').contains('/') ? target.apiVersion.split('/')[0] : '')
            .resource(target.kind.lowerAscii() + 's').namespace(request.namespace).name(target.name)
            .check('own').allowed())
      reason: Forbidden
      message: the platform repository owns this autoscaler's target; declare the autoscaler there
    # Argo Rollouts is not confined either, and it scales the referenced Deployment down and
    # rewrites the Services' selectors. One expression may call the authorizer only twice.
    - expression: >-
        !has(variables.rollout.workloadRef)
        || !authorizer.serviceAccount('config-management-system', 'claims').group('apps').resource('deployments')
          .namespace(request.namespace).name(variables.rollout.workloadRef.?name.orValue('')).check('own').allowed()
      reason: Forbidden
      message: the platform repository owns the Deployment that this Rollout names; use one of your own
    - expression: >-
        [variables.rollout.?strategy.?blueGreen.orValue({})].all(it, [it.?activeService.orValue(''), it.?previewService.orValue('')].all(name,
          name == '' || !authorizer.serviceAccount('config-management-system', 'claims').group('').resource('services')
            .namespace(request.namespace).name(name).check('own').allowed()))
      reason: Forbidden
      message: the platform repository owns a Service that this Rollout names; use one of your own
    - expression: >-
        [variables.rollout.?strategy.?canary.orValue({})].all(it, [it.?stableService.orValue(''), it.?canaryService.orValue('')].all(name,
          name == '' || !authorizer.serviceAccount('config-management-system', 'claims').group('').resource('services')
            .namespace(request.namespace).name(name).check('own').allowed()))
      reason: Forbidden
      message: the platform repository owns a Service that this Rollout names; use one of your own
    - expression: >-
        [variables.rollout.?strategy.?canary.?pingPong.orValue({})].all(it, [it.?pingService.orValue(''), it.?pongService.orValue('')].all(name,
          name == '' || !authorizer.serviceAccount('config-management-system', 'claims').group('').resource('services')
            .namespace(request.namespace).name(name).check('own').allowed()))
      reason: Forbidden
      message: the platform repository owns a Service that this Rollout names; use one of your own
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: tandem-guard
spec:
  policyName: tandem-guard
  validationActions: [Deny]
