# Source: apis/ in external-secrets/external-secrets.

- groups: [generators.external-secrets.io]
  kinds: ["*"]
  otherwise: pass

- groups: [external-secrets.io]
  kinds: [ExternalSecret, PushSecret, SecretStore, ClusterSecretStore]
  cases:
    - {when: [{condition: Ready=False}], then: Degraded}
    - {when: [{condition: Ready=True}], then: Healthy}
  otherwise: wait

- groups: [external-secrets.io]
  kinds: [ClusterExternalSecret, ClusterPushSecret]
  cases:
    - {when: [{has: /status/failedNamespaces}], then: Degraded, messageFrom: /status/failedNamespaces/*/reason}
    - {when: [{condition: Ready=False}], then: Degraded}
    # Early releases append a condition for each outcome, and leave the others true.
    - when: [{field: /status/conditions/last/type, is: [NotReady, PartiallyReady]}]
      then: Degraded
      message: It has failed in one or more namespaces
    - {when: [{condition: Ready=True}], then: Healthy}
  otherwise: wait
