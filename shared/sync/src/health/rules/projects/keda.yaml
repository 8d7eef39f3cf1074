# Source: apis/ and the controllers in kedacore/keda.

- groups: [keda.sh]
  kinds: ["*TriggerAuthentication"]
  otherwise: pass

# Active is false whenever there is no work, and a pause only holds the count of replicas. Neither is a fault.
- groups: [keda.sh]
  kinds: [ScaledObject, ScaledJob]
  cases:
    - {when: [{condition: Ready=False}], then: Degraded}
    - {when: [{condition: Ready=Unknown, reason: [PartialTriggerError]}], then: Degraded}
    - {when: [{condition: Fallback=True}], then: Degraded}
    - {when: [{condition: Paused=True}], then: Healthy, message: Autoscaling is paused}
    - {when: [{condition: HPAActive=False, reason: [HPAMetricsUnavailable, ScalingDegraded]}], then: Progressing}
    - {when: [{condition: Ready=True}], then: Healthy}
  otherwise: wait

- groups: [eventing.keda.sh]
  kinds: ["*CloudEventSource"]
  cases:
    - {when: [{condition: Active|Ready=False}], then: Degraded}
    - {when: [{condition: Active|Ready=True}], then: Healthy}
  otherwise: wait
