# Lets the audit trail trust a name. Tandem's commands put an annotation KEY.actor beside each
# request that they make, and its value ends with the requester's user name. This policy applies to
# everyone, cluster admins too. A request without the annotation is admitted, and its actor is
# recorded as unknown.
#
# The engines look for this policy by its name, so do not rename it.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: tandem-guard-audit
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      # An annotation counts only for the UID that it was written for. Nobody knows that before the
      # object exists, so creating one, as a restore does, needs no check.
      - apiGroups: [configsync.gke.io]
        apiVersions: ["*"]
        operations: [UPDATE]
        resources: [reposyncs, rootsyncs]
      - apiGroups: [argoproj.io]
        apiVersions: ["*"]
        operations: [UPDATE]
        resources: [applications, applicationsets, appprojects]
      # A token is issued by creating its Secret.
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [CREATE, UPDATE]
        resources: [secrets]
  matchConditions:
    - name: names-an-actor
      expression: >-
        dyn(object).metadata.?annotations.orValue({}).exists(key, key.endsWith('.actor'))
  variables:
    - name: old
      expression: "oldObject == null ? {} : dyn(oldObject).metadata.?annotations.orValue({})"
    - name: new
      expression: dyn(object).metadata.annotations
    - name: written
      expression: >-
        variables.new.filter(key, key.endsWith('.actor')
          && (key.startsWith('tandem.gitops/') || key.startsWith('tenant.tandem.gitops/'))
          && variables.new[?key] != variables.old[?key])
  validations:
    - expression: >-
        variables.written.all(key, [string(variables.new[key])].all(value,
          value.substring(value.indexOf(' ') + 1) == request.userInfo.username))
      reason: Forbidden
      message: an annotation that ends with .actor must name the user who writes it; leave it out
    # Otherwise someone could put their name to a request that another has made.
    - expression: >-
        oldObject == null || variables.written.all(key, key == 'tenant.tandem.gitops/operation.actor'
          ? dyn(object).?operation != dyn(oldObject).?operation
          : [string(key).substring(0, size(key) - size('.actor'))].all(requested,
            variables.new[?requested] != variables.old[?requested]))
      reason: Forbidden
      message: an annotation that ends with .actor may change only together with its request; leave it out
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: tandem-guard-audit
spec:
  policyName: tandem-guard-audit
  validationActions: [Deny]
