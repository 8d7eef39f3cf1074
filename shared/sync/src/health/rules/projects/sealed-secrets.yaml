# Source: pkg/apis/sealedsecrets/v1alpha1 in bitnami-labs/sealed-secrets.

- groups: [bitnami.com]
  kinds: [SealedSecret]
  cases:
    - {when: [{condition: Synced=False}], then: Degraded}
    - {when: [{condition: Synced=True}], then: Healthy}
  otherwise: wait
