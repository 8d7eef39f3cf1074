# Every node sends traffic for a Service's external and load balancer addresses to that Service,
# whoever the addresses belong to. So a tenant may not choose them, nor add endpoints to a Service
# of the platform's.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: tandem-guard-traffic
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: ["*"]
        operations: [CREATE, UPDATE]
        resources: [services, services/status]
      - apiGroups: [""]
        apiVersions: ["*"]
        operations: [CREATE, UPDATE, DELETE]
        resources: [endpoints]
      - apiGroups: [discovery.k8s.io]
        apiVersions: ["*"]
        operations: [CREATE, UPDATE, DELETE]
        resources: [endpointslices]
  matchConditions:
    # Each condition first exempts the control plane and the nodes; see ownership.yaml.
    - name: confined
      expression: >-
        !(request.userInfo.username.matches('^system:([^:]+|(node|bootstrap|serviceaccount:kube-system):.+)$')
          && request.userInfo.?groups.orValue([]).all(it, it.startsWith('system:') && it != 'system:unauthenticated')) &&
        request.userInfo.username != 'system:serviceaccount:config-management-system:engine-root' && (
          request.userInfo.username.matches('^system:serviceaccount:(argocd:|config-management-system:ns-reconciler-)')
          || authorizer.group('tandem.gitops').resource('guard').namespace(request.namespace).check('confined').allowed())
    # An admin's account in the tenant engine's namespace may install add-ons, but not where the
    # Pods are confined.
    - name: not-exempt
      expression: >-
        !(request.userInfo.username.matches('^system:([^:]+|(node|bootstrap|serviceaccount:kube-system):.+)$')
          && request.userInfo.?groups.orValue([]).all(it, it.startsWith('system:') && it != 'system:unauthenticated')) && (
        !authorizer.group('tandem.gitops').resource('guard').check('bypass').allowed()
        || request.userInfo.username.startsWith('system:serviceaccount:argocd:')
          && authorizer.serviceAccount(request.namespace, 'default')
            .group('tandem.gitops').resource('guard').namespace(request.namespace).check('confined').allowed())
  variables:
    - name: isService
      expression: request.resource.resource == 'services'
    # The Services whose endpoints the request changes.
    - name: served
      expression: >-
        variables.isService ? [] : [object, oldObject].filter(it, it != null).map(it,
          request.resource.resource == 'endpoints' ? it.metadata.?name.orValue('')
            : it.metadata.?labels[?'kubernetes.io/service-name'].orValue(''))
  validations:
    # Addresses that a Service has already may be kept, on the same ports, or removed.
    - expression: >-
        !variables.isService || object.spec.?externalIPs.orValue([]).all(address,
          oldObject != null && address in oldObject.spec.?externalIPs.orValue([])
          && object.spec.?ports == oldObject.spec.?ports)
      reason: Forbidden
      message: a tenant's Service may not set externalIPs, which take the traffic for any address; use an Ingress or ask for a load balancer
    - expression: >-
        !variables.isService || object.?status.?loadBalancer.?ingress.orValue([]).all(entry,
          oldObject != null && entry in oldObject.?status.?loadBalancer.?ingress.orValue([]))
      reason: Forbidden
      message: only the load balancer's controller may set a Service's status.loadBalancer
    - expression: >-
        variables.served.all(name, name == ''
          || !authorizer.serviceAccount('config-management-system', 'claims').group('').resource('services')
            .namespace(request.namespace).name(name).check('own').allowed())
      reason: Forbidden
      message: the platform repository owns the Service of these endpoints; use one of your own
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: tandem-guard-traffic
spec:
  policyName: tandem-guard-traffic
  validationActions: [Deny]
