# Sources: apis/condition_types.go in knative/pkg; pkg/apis/operator in knative/operator.

- groups: ["*.knative.dev"]
  kinds: [ClusterDomainClaim, Image]
  otherwise: pass

# Unlike the rest of Knative, the operator also sets a condition to false while it waits.
- groups: [operator.knative.dev]
  kinds: [KnativeServing, KnativeEventing]
  cases:
    - {when: [{condition: "*=False", reason: [Error]}], then: Degraded}
    - {when: [{condition: "*=False|Unknown"}], then: Progressing}
    - {when: [{condition: Ready=True}], then: Healthy}
  otherwise: wait

# Unknown is work under way, and False is a failure.
- groups: [serving.knative.dev, eventing.knative.dev, messaging.knative.dev, sources.knative.dev, flows.knative.dev]
  kinds: [Service, Configuration, Revision, Route, DomainMapping, Broker, Trigger, Subscription, "*Channel", "*Source",
    SinkBinding, Sequence, Parallel]
  cases: &ready
    - {when: [{condition: Ready|ConfigurationsReady|RoutesReady=False}], then: Degraded}
    - {when: [{condition: Ready|ConfigurationsReady|RoutesReady=Unknown}], then: Progressing}
    - {when: [{condition: Ready=True}], then: Healthy}
  otherwise: wait

- groups: ["*.knative.dev"]
  kinds: ["*"]
  cases: *ready
  otherwise: conventions
