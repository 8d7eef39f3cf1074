# A tenant could escape the guard by granting its permissions to someone who is not confined. So it
# may grant them only to the ServiceAccounts of the same namespace, which are confined.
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
    # twice.
    - name: confined
      expression: >-
        !(request.userInfo.username.matches('^system:([^:]+|(node|bootstrap|serviceaccount:kube-system):.+)$')
          && request.userInfo.?groups.orValue([]).all(it, it.startsWith('system:') && it != 'system:unauthenticated')) &&
        request.userInfo.username != 'system:serviceaccount:config-management-system:engine-root' && (
          authorizer.group('tandem.gitops').resource('guard').namespace(request.namespace).check('confined').allowed()
          || request.userInfo.username.startsWith('system:serviceaccount:argocd:')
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
          subject.kind == 'ServiceAccount' && subject.?namespace.orValue('') in ['', request.namespace])
      reason: Forbidden
      message: a tenant may bind only its own namespace's ServiceAccounts; add people to the Tenant's members
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: tandem-guard-delegation
spec:
  policyName: tandem-guard-delegation
  validationActions: [Deny]
