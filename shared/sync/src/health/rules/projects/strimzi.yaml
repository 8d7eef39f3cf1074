# Source: the CRDs and the api module in strimzi/strimzi-kafka-operator. Conditions of type Warning are advice.

# A pool gets a status only once its Kafka exists, which may be in a later wave.
- groups: [kafka.strimzi.io]
  kinds: [KafkaNodePool]
  cases:
    - &failed {when: [{condition: NotReady=True}], then: Degraded}
  otherwise: pass

- groups: [kafka.strimzi.io]
  kinds: [KafkaRebalance]
  cases:
    - {when: [{field: /metadata/annotations/strimzi.io~1rebalance-template, is: ["true"]}], then: Healthy}
    - *failed
    - {when: [{condition: Stopped|ReconciliationPaused=True}], then: Suspended}
    - when: [{condition: ProposalReady=True}]
      unless: [{field: /metadata/annotations/strimzi.io~1rebalance-auto-approval, is: ["true"]}]
      then: Healthy
      message: Its proposal is ready for approval
    - {when: [{condition: New|PendingProposal|ProposalReady|Rebalancing=True}], then: Progressing}
    - {when: [{condition: Ready=True}], then: Healthy}
  otherwise: wait

- groups: [kafka.strimzi.io]
  kinds: [Kafka, KafkaBridge, KafkaConnect, KafkaConnectS2I, KafkaConnector, KafkaMirrorMaker, KafkaMirrorMaker2,
    KafkaTopic, KafkaUser]
  cases:
    - {when: [{condition: ReconciliationPaused=True}], then: Suspended}
    - {when: [{condition: NotReady=True, reason: [Creating]}], then: Progressing}
    - *failed
    - {when: [{condition: Ready=False}], then: Degraded}
    - when: [{field: /status/connectorStatus/connector/state, is: [FAILED]}]
      then: Degraded
      message: The connector has failed
    - {when: [{field: /status/connectorStatus/tasks/*/state, is: [FAILED]}], then: Degraded, message: A task has failed}
    - when: [{field: /status/connectors/*/connector/state, is: [FAILED]}]
      then: Degraded
      message: A connector has failed
    - {when: [{field: /status/connectors/*/tasks/*/state, is: [FAILED]}], then: Degraded, message: A task has failed}
    - {when: [{condition: Ready|Unmanaged=True}], then: Healthy}
  otherwise: wait

- groups: [core.strimzi.io]
  kinds: [StrimziPodSet]
  cases:
    - {when: [{condition: Error=True}], then: Degraded}
    - {when: [{field: /status/readyPods, below: /status/pods}], then: Progressing}
    - {when: [{field: /status/currentPods, below: /status/pods}], then: Progressing}
    - {when: [{has: /status/pods}], then: Healthy}
  otherwise: wait
