# Source: pkg/apis and the certificate policies in cert-manager/cert-manager. certmanager.k8s.io is its former group.

- groups: [cert-manager.io, certmanager.k8s.io]
  kinds: [Certificate]
  cases:
    - {when: [{condition: Issuing=True}], then: Progressing}
    - {when: [{condition: Issuing=False}], unless: [{condition: Issuing=False, reason: [Issued]}], then: Degraded}
    - {when: [{condition: Ready=True}], then: Healthy}
    # Each of these starts an issuance, a moment before Issuing says so.
    - when:
        - condition: Ready=False
          reason: [DoesNotExist, MissingData, InvalidKeyPair, InvalidCertificate, "*Mismatch", IncorrectIssuer,
            IncorrectCertificate, RequestChanged, Renewing, Pending, InProgress, NotFound, TemporaryCertificate]
      then: Progressing
    - {when: [{condition: Ready=False}], then: Degraded}
  otherwise: wait

- groups: [cert-manager.io, certmanager.k8s.io]
  kinds: [Issuer, ClusterIssuer]
  cases:
    # A CA's key pair often comes from a Certificate that is applied with the issuer.
    - {when: [{condition: Ready=False, reason: [ErrGetKeyPair], mentions: not found}], then: Progressing}
    - {when: [{condition: Ready=False}], then: Degraded}
    - {when: [{condition: Ready=True}], then: Healthy}
  otherwise: wait

- groups: [cert-manager.io, certmanager.k8s.io]
  kinds: [CertificateRequest]
  cases:
    - {when: [{condition: Denied|InvalidRequest=True}], then: Degraded}
    - {when: [{condition: Ready=False, reason: [Failed, Denied]}], then: Degraded}
    - {when: [{condition: Ready=False}], then: Progressing}
    - {when: [{condition: Ready=True}], then: Healthy}
  otherwise: wait

- groups: [acme.cert-manager.io, certmanager.k8s.io]
  kinds: [Order, Challenge]
  cases:
    - {when: [{field: /status/state, is: [invalid, expired, errored]}], then: Degraded, messageFrom: /status/reason}
    - {when: [{field: /status/state, is: [valid]}], then: Healthy}
    - {when: [{has: /status/state}], then: Progressing, messageFrom: /status/reason}
  otherwise: wait
