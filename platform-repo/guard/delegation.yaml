# A tenant could escape the guard by granting its permissions to someone who is not confined. So it
# may grant them only to the ServiceAccounts of the same namespace and to the accounts of that
# namespace's RepoSyncs, which are confined.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: tandem-guard-delegation
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [rbac.authorization.k8s.io]
        apiVersions: ["*"]
        operations: [CREATE, UPDATE]
        resources: [rolebindings]
  matchConditions:
    # An account in the tenant engine's namespace also counts as confined wherever the Pods are,
    # whatever its permissions. This takes two conditions, as each may call the authorizer only
    # twice. The account of a RepoSync, or of a RootSync with roleRefs, is confined only there.
    - name: confined
      expression: >-
        !(request.userInfo.username.matches('^system:([^:]+|(node|bootstrap|serviceaccount:kube-system):.+)$')
          && request.userInfo.?groups.orValue([]).all(it, it.startsWith('system:') && it != 'system:unauthenticated')) &&
        request.userInfo.username != 'system:serviceaccount:config-management-system:engine-root' && (
          !request.userInfo.username.matches('^system:serviceaccount:config-management-system:(ns-reconciler|rootsync)-')
            && authorizer.group('tandem.gitops').resource('guard').namespace(request.namespace).check('confined').allowed()
          || request.userInfo.username.matches('^system:serviceaccount:(argocd:|config-management-system:(ns-reconciler|rootsync)-)')
            && authorizer.serviceAccount(request.namespace, 'default')
              .group('tandem.gitops').resource('guard').namespace(request.namespace).check('confined').allowed())
    - name: not-exempt
      expression: >-
        !(request.userInfo.username.matches('^system:([^:]+|(node|bootstrap|serviceaccount:kube-system):.+)$')
          && request.userInfo.?groups.orValue([]).all(it, it.startsWith('system:') && it != 'system:unauthenticated')) && (
        !authorizer.group('tandem.gitops').resource('guard').check('bypass').allowed()
        || request.userInfo.username.startsWith('system:serviceaccount:argocd:')
          && authorizer.serviceAccount(request.namespace, 'default')
            .group('tandem.gitops').resource('guard').namespace(request.namespace).check('confined').allowed())
  validations:
    - expression: >-
        object.?subjects.orValue([]).all(subject,
          subject.kind == 'ServiceAccount' && (subject.?namespace.orValue('') in ['', request.namespace]
            || subject.namespace == 'config-management-system'
              && (subject.name + '-').startsWith('ns-reconciler-' + request.namespace + '-')))
      reason: Forbidden
      message: a tenant may bind only its own namespace's ServiceAccounts; add people to the Tenant's members
    # A tenant could bind such a Role while it is empty, and the root engine would then fill it in.
    - expression: "!object.roleRef.name.startsWith('tandem:reposync:')"
      reason: Forbidden
      message: a tenant may not bind the Roles that serve a RepoSync; bind one of your own
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: tandem-guard-delegation
spec:
  policyName: tandem-guard-delegation
  validationActions: [Deny]
