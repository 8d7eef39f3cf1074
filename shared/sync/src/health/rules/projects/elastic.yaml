# Source: pkg/apis in elastic/cloud-on-k8s.

- groups: [elasticsearch.k8s.elastic.co]
  kinds: [Elasticsearch]
  cases:
    - {when: [{field: /status/phase, is: [Invalid, Stalled]}], then: Degraded}
    - {when: [{field: /status/phase, is: [ApplyingChanges, MigratingData]}], then: Progressing}
    - {when: [{field: /status/health, is: [red]}], then: Degraded}
    - &green {when: [{field: /status/health, is: [green]}], then: Healthy}
    - &other-colour {when: [{has: /status/health}], then: Progressing}
  otherwise: wait

# Here red means that no pod is available, which is also how each of them starts.
- groups: ["*.k8s.elastic.co"]
  kinds: [Agent, ApmServer, Beat, ElasticMapsServer, EnterpriseSearch, Kibana, Logstash, PackageRegistry]
  cases:
    - when: [{field: /status/associationStatus, is: [Failed]}]
      then: Degraded
      message: &association Its association with another Elastic resource has failed
    - {when: [{field: /status/*AssociationStatus, is: [Failed]}], then: Degraded, message: *association}
    - {when: [{field: /status/*AssociationsStatus/*, is: [Failed]}], then: Degraded, message: *association}
    - *green
    - *other-colour
  otherwise: wait

- groups: ["*.k8s.elastic.co"]
  kinds: [StackConfigPolicy, AutoOpsAgentPolicy]
  cases:
    - {when: [{field: /status/phase, is: [Invalid, Error, Conflict]}], then: Degraded}
    - {when: [{field: /status/phase, is: [Ready, NoMonitoredResources]}], then: Healthy}
    - {when: [{has: /status/phase}], then: Progressing}
  otherwise: wait

- groups: [autoscaling.k8s.elastic.co]
  kinds: [ElasticsearchAutoscaler]
  cases:
    - {when: [{condition: Healthy=False}], then: Degraded}
    - {when: [{condition: Active=False}], then: Progressing}
    - {when: [{condition: Healthy=True}], then: Healthy}
  otherwise: wait
