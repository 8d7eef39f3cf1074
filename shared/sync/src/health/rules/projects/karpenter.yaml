# Source: pkg/apis and the controllers in kubernetes-sigs/karpenter. A cloud's node class has the same Ready.

- groups: &groups [karpenter.sh, karpenter.k8s.aws, karpenter.azure.com]
  kinds: [Provisioner, AWSNodeTemplate]
  otherwise: pass

- groups: *groups
  kinds: [NodePool, NodeClaim, NodeOverlay, "*NodeClass"]
  cases:
    - when: [{condition: NodeClassReady=False, reason: [NodeClassReadinessUnknown, NodeClassNotFound]}]
      then: Progressing
    - {when: [{condition: ValidationSucceeded|NodeClassReady|NodeRegistrationHealthy=False}], then: Degraded}
    - {when: [{condition: Launched=False|Unknown, reason: ["*Failed", "*Error"]}], then: Degraded}
    # Before v1, a node that is still starting is False and not Unknown.
    - {when: [{condition: Ready=False}, {field: /apiVersion, is: [karpenter.sh/v1beta1]}], then: Progressing}
    - {when: [{condition: Ready=False}], then: Degraded}
    - {when: [{condition: Ready=Unknown}], then: Progressing}
    - {when: [{condition: Ready=True}], then: Healthy}
    # Most releases before v1 give pools and classes no conditions.
    - when: [{field: /apiVersion, is: [karpenter.sh/v1beta1, karpenter.k8s.aws/v1beta1]}]
      unless: [{field: /kind, is: [NodeClaim]}]
      then: Healthy
  otherwise: wait
