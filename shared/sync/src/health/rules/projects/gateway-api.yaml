# Source: apis/ and apisx/ in kubernetes-sigs/gateway-api.

- groups: &groups [gateway.networking.k8s.io, gateway.networking.x-k8s.io]
  kinds: [ReferenceGrant, ReferencePolicy]
  otherwise: pass

- groups: *groups
  kinds: [GatewayClass, XMesh]
  cases:
    - &pending
      when: [{condition: Accepted=False|Unknown, reason: [Pending, Waiting, NotReconciled]}]
      then: Progressing
    - {when: [{condition: Accepted=False}], then: Degraded}
    - {when: [{condition: Accepted=True}], then: Healthy}
  otherwise: wait

# Scheduled, Ready and Detached are the earlier names of Accepted, Programmed and the opposite of Accepted.
- groups: *groups
  kinds: [Gateway, "*ListenerSet"]
  cases:
    - *pending
    - {when: [{condition: Accepted|Scheduled|ResolvedRefs=False}], then: Degraded}
    - {when: [{condition: Accepted=False, under: /status/listeners/*, reason: [Pending]}], then: Progressing}
    - {when: [{condition: Accepted|ResolvedRefs=False, under: /status/listeners/*}], then: Degraded}
    - {when: [{condition: Conflicted|Detached=True, under: /status/listeners/*}], then: Degraded}
    - {when: [{condition: Accepted=True, reason: [ListenersNotValid]}], then: Degraded}
    - when: [{condition: Programmed|Ready=False, reason: [Invalid, AddressNotUsable, ListenersNotValid]}]
      then: Degraded
    - {when: [{condition: Programmed|Ready=False|Unknown}], then: Progressing}
    - {when: [{condition: Programmed=False, under: /status/listeners/*, reason: [Invalid]}], then: Degraded}
    - {when: [{condition: Programmed=False|Unknown, under: /status/listeners/*}], then: Progressing}
    - {when: [{condition: Programmed|Ready=True}], then: Healthy}
  otherwise: wait

- groups: *groups
  kinds: ["*Route"]
  cases:
    - *pending
    - {when: [{condition: Accepted|ResolvedRefs|Reconciled=False}], then: Degraded}
    - {when: [{condition: PartiallyInvalid=True}], then: Degraded}
    - {when: [{condition: Accepted|Programmed=False|Unknown}], then: Progressing}
    - when: [{field: /status/parents, below: /spec/parentRefs}]
      then: Progressing
      message: Waiting for each of its parents to accept it
    - {when: [{condition: Accepted=True}], then: Healthy}
    # No controller reports on a route that names no parent.
    - {when: [{has: /spec}], unless: [{has: /spec/parentRefs}, {has: /status/parents}], then: Healthy}
  otherwise: wait

# A policy gets a status only once a route uses its target.
- groups: *groups
  kinds: ["*Policy"]
  cases:
    - {when: [{condition: Accepted=False, under: /status/ancestors/*, reason: [Pending]}], then: Progressing}
    - {when: [{condition: Accepted|ResolvedRefs=False, under: /status/ancestors/*}], then: Degraded}
    - {when: [{condition: Accepted=Unknown, under: /status/ancestors/*}], then: Progressing}
    - {when: [{condition: Accepted=True, under: /status/ancestors/*}], then: Healthy}
  otherwise: conventions
