# Sources: api/v1beta1 in rabbitmq/cluster-operator and rabbitmq/messaging-topology-operator.

# NoWarnings is advice, such as on memory limits.
- groups: [rabbitmq.com]
  kinds: [RabbitmqCluster]
  observedGeneration: onSuccess
  cases:
    - when: [{field: /metadata/labels/rabbitmq.com~1pauseReconciliation, is: ["true"]}]
      then: Suspended
      message: Its reconciliation is paused
    - {when: [{condition: ReconcileSuccess=False}], then: Degraded}
    - {when: [{field: /spec/replicas, is: [0]}, {condition: ReconcileSuccess=True}], then: Healthy}
    - {when: [{condition: AllReplicasReady|ClusterAvailable|ReconcileSuccess=False|Unknown}], then: Progressing}
    - {when: [{condition: AllReplicasReady=True}, {condition: ClusterAvailable=True}], then: Healthy}
  otherwise: wait

- groups: [rabbitmq.com]
  kinds: [Binding, Exchange, Federation, OperatorPolicy, Permission, Policy, Queue, SchemaReplication, Shovel,
    SuperStream, TopicPermission, User, Vhost]
  observedGeneration: onSuccess
  cases:
    - {when: [{condition: Ready|PasswordSynced=False}], then: Degraded}
    - {when: [{condition: Ready=True}], then: Healthy}
  otherwise: wait
