# Source: api/ and the status controllers in kyverno/kyverno.

- groups: [kyverno.io, policies.kyverno.io]
  kinds: [PolicyException, "*CleanupPolicy", "*DeletingPolicy"]
  cases:
    - {when: [{condition: Ready=False}], then: Degraded}
  otherwise: pass

# A policy is not ready, with the reason Failed, until its webhook is configured. Early releases have only `ready`.
- groups: [kyverno.io]
  kinds: [Policy, ClusterPolicy]
  cases:
    - {when: [{condition: Ready=False}], then: Progressing}
    - {when: [{condition: Ready=True}], then: Healthy}
    - {when: [{field: /status/ready, is: [true]}], then: Healthy}
  otherwise: wait

- groups: [kyverno.io]
  kinds: [GlobalContextEntry]
  cases:
    - {when: [{condition: Ready=False}], then: Degraded}
    - {when: [{condition: Ready=True}], then: Healthy}
  otherwise: conventions

- groups: [policies.kyverno.io]
  kinds: ["*Policy"]
  cases:
    - {when: [{condition: RBACPermissionsGranted=False, under: /status/conditionStatus}], then: Degraded}
    - {when: [{condition: "*=False", under: /status/conditionStatus}], then: Progressing}
    - {when: [{field: /status/conditionStatus/ready, is: [false]}], then: Progressing}
    - {when: [{field: /status/conditionStatus/ready, is: [true]}], then: Healthy}
  otherwise: conventions
