# Source: api/ in kubernetes-sigs/cluster-api. Up to v1beta1 a false condition has a severity, and Ready sums up an
# object. In v1beta2 Available does so for most kinds, and the old failure fields are under `deprecated`.

- groups: [cluster.x-k8s.io, "*.cluster.x-k8s.io"]
  kinds: ["*Template", "*Identity", ClusterResourceSetBinding, MachineDrainRule, IPAddress, Provider]
  otherwise: pass

- groups: [cluster.x-k8s.io]
  kinds: [MachineHealthCheck]
  cases:
    - &paused {when: [{condition: Paused=True}], then: Suspended}
    - {when: [{condition: RemediationAllowed=False}], then: Degraded}
    - {when: [{field: /status/currentHealthy, below: /status/expectedMachines}], then: Progressing}
    - {when: [{has: /status}], then: Healthy}
  otherwise: conventions

- groups: [cluster.x-k8s.io]
  kinds: [ClusterClass]
  cases:
    - *paused
    - {when: [{condition: VariablesReady|VariablesReconciled=False}], then: Degraded}
    - {when: [{has: /status}], then: Healthy}
  otherwise: conventions

- groups: [cluster.x-k8s.io]
  kinds: [Cluster, Machine, MachineSet, MachineDeployment, MachinePool]
  cases: &lifecycle
    - {when: [{has: /status/failureMessage}], then: Degraded, messageFrom: /status/failureMessage}
    - {when: [{has: /status/failureReason}], then: Degraded}
    - when: [{has: /status/deprecated/v1beta1/failureMessage}]
      then: Degraded
      messageFrom: /status/deprecated/v1beta1/failureMessage
    - {when: [{field: /status/phase, is: [Failed, failed]}], then: Degraded}
    - {when: [{field: /spec/paused, is: [true]}], then: Suspended, message: It is paused}
    - *paused
    - {when: [{condition: "*=False", severity: Error}], then: Degraded}
    - {when: [{condition: Ready|Available=False|Unknown, reason: [InternalError]}], then: Degraded}
    - {when: [{condition: TopologyReconciled=False, reason: ["*Failed"]}], then: Degraded}
    - {when: [{condition: HealthCheckSucceeded=False}], then: Degraded}
    - {when: [{condition: Ready|Available=False|Unknown}], then: Progressing}
    - {when: [{condition: "*Ready|*Healthy=False"}], then: Progressing}
    - {when: [{condition: "RollingOut|ScalingUp|ScalingDown|Remediating|*Updating|*Creating=True"}], then: Progressing}
    - when:
        - field: /status/phase
          is: [Pending, Provisioning, ScalingUp, ScalingDown, Scaling, Updating, Deleting, Deleted, Unknown]
      then: Progressing
    # A Machine is Provisioned before it is a Node.
    - {when: [{field: /status/phase, is: [Provisioned]}, {field: /kind, is: [Machine, MachinePool]}], then: Progressing}
    - when: [{field: /status/readyReplicas, below: /spec/replicas}, {field: /kind, is: [MachineSet, MachineDeployment]}]
      then: Progressing
    - {when: [{condition: Ready|Available=True}], then: Healthy}
    - {when: [{field: /status/phase, is: [Running, Provisioned]}], then: Healthy}
    - {when: [{has: /status/replicas}, {field: /kind, is: [MachineSet]}], then: Healthy}
  otherwise: wait

# A provider's object gets no status until a Cluster or Machine refers to it, which may be in a later wave.
- groups: ["*.cluster.x-k8s.io"]
  kinds: ["*"]
  cases: *lifecycle
  otherwise: conventions
