# Sources: apis/ in crossplane/crossplane and crossplane/crossplane-runtime; pkg/resource in crossplane/upjet.
# Composite resources and claims are in groups of their authors' choice, and are assessed by the conventions.

- groups: ["*.crossplane.io", "*.upbound.io"]
  kinds: ["*ProviderConfig", "*ProviderConfigUsage", Composition, CompositionRevision, EnvironmentConfig, StoreConfig,
    ControllerConfig, DeploymentRuntimeConfig, ImageConfig]
  cases:
    - {when: [{condition: ValidPipeline|Synced=False}], then: Degraded}
  otherwise: pass

- groups: [pkg.crossplane.io]
  kinds: [Provider, Configuration, Function, ProviderRevision, ConfigurationRevision, FunctionRevision]
  cases:
    - &paused {when: [{condition: Synced=False, reason: [ReconcilePaused]}], then: Suspended}
    # A package is called unhealthy while its pod starts.
    - {when: [{condition: "*Healthy=False", mentions: minimum availability}], then: Progressing}
    - {when: [{condition: "*Healthy=False", mentions: has no condition of type}], then: Progressing}
    - {when: [{condition: "*Healthy=False", mentions: 'health is "Unknown"'}], then: Progressing}
    - {when: [{condition: "*Healthy=False"}], then: Degraded}
    - {when: [{condition: Installed=False, reason: [InactivePackageRevision]}], then: Suspended}
    - {when: [{condition: "Installed|*Healthy=False|Unknown"}], then: Progressing}
    - {when: [{condition: "*Healthy=True"}], then: Healthy}
    - {when: [{field: /spec/desiredState, is: [Inactive]}], then: Healthy}
  otherwise: wait

- groups: [apiextensions.crossplane.io]
  kinds: [CompositeResourceDefinition, ManagedResourceDefinition]
  cases:
    - {when: [{condition: Established=False, reason: [InactiveManagedResource]}], then: Healthy}
    - {when: [{condition: "*=False|Unknown", reason: [EncounteredErrors, ReconcileError]}], then: Degraded}
    - {when: [{condition: Established|Offered=False|Unknown}], then: Progressing}
    - {when: [{condition: Established=True}], then: Healthy}
  otherwise: wait

- groups: [ops.crossplane.io]
  kinds: [Operation]
  cases:
    - *paused
    - {when: [{condition: Succeeded|ValidPipeline=False}], then: Degraded}
    - {when: [{condition: Succeeded=True}], then: Healthy}
  otherwise: wait

# Managed resources, and whatever else the providers define.
- groups: ["*.crossplane.io", "*.upbound.io"]
  kinds: ["*"]
  observedGeneration: onSuccess
  cases:
    - *paused
    # The resource that it refers to is not ready yet.
    - {when: [{condition: Synced=False, mentions: referenced field was empty}], then: Progressing}
    - {when: [{condition: Synced=False, mentions: no resources matched selector}], then: Progressing}
    - {when: [{condition: Synced|LastAsyncOperation|Healthy|Resolved=False}], then: Degraded}
    - {when: [{condition: "*=False|Unknown", reason: ["*Failed", "*Invalid", EncounteredErrors]}], then: Degraded}
    - {when: [{condition: Ready=False|Unknown}], then: Progressing}
    - {when: [{condition: AsyncOperation=False, reason: [Ongoing]}], then: Progressing}
    - {when: [{condition: Ready=True}], then: Healthy}
    - {when: [{has: /spec/forProvider}], then: Progressing, message: Waiting for the provider to report a result}
  otherwise: conventions
