# Source: pkg/operators/v1alpha1 in operator-framework/api.

# Once an operator is installed, its plan may be deleted, and its next upgrade may wait for approval.
- groups: [operators.coreos.com]
  kinds: [Subscription]
  cases:
    - {when: [{condition: "*Failed=True"}], then: Degraded}
    - {when: [{field: /status/state, is: [UpgradeFailed]}], then: Degraded}
    - {when: [{condition: CatalogSourcesUnhealthy=True}], then: Progressing}
    - {when: [{field: /status/state, is: [AtLatestKnown]}], then: Healthy}
    - {when: [{has: /status/installedCSV}, {field: /spec/installPlanApproval, is: [Manual]}], then: Healthy}
    - {when: [{condition: InstallPlanPending|InstallPlanMissing=True}], then: Progressing}
  otherwise: wait
