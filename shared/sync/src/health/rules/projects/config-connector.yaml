# Source: pkg/k8s/constants.go in GoogleCloudPlatform/k8s-config-connector.

# The operator's own settings report `healthy` and `errors`.
- groups: [core.cnrm.cloud.google.com, "*.core.cnrm.cloud.google.com"]
  kinds: ["*"]
  otherwise: conventions

- groups: ["*.cnrm.cloud.google.com"]
  kinds: ["*"]
  cases:
    - when: [{condition: Ready=False, reason: [Creating, Updating, Deleting, DependencyNotReady, DependencyNotFound]}]
      then: Progressing
    # UpdateFailed, CreateFailed, DeleteFailed, DependencyInvalid, ManagementConflict, Unmanaged and the like.
    - {when: [{condition: Ready=False}], then: Degraded}
    - {when: [{condition: Ready=True}], then: Healthy}
  otherwise: wait
