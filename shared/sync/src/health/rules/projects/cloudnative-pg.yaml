# Source: api/v1 in cloudnative-pg/cloudnative-pg.

- groups: [postgresql.cnpg.io]
  kinds: ["*ImageCatalog", FailoverQuorum]
  otherwise: pass

- groups: [postgresql.cnpg.io]
  kinds: [Cluster]
  cases:
    - when: [{field: /metadata/annotations/cnpg.io~1reconciliationLoop, is: [disabled]}]
      then: Suspended
      message: Its reconciliation is disabled
    - {when: [{condition: cnpg.io/hibernation=True}], then: Suspended}
    - {when: [{condition: cnpg.io/hibernation=False, reason: [WrongAnnotationValue]}], then: Degraded}
    - when:
        - field: /status/phase
          is:
            - Cluster is unrecoverable and needs manual intervention
            - Cluster is in an unrecoverable state, needs manual intervention
            - Cluster cannot proceed to reconciliation due to an unknown plugin being required
            - Cluster cannot proceed to reconciliation due to an error while interacting with plugins
            - Cluster cannot execute instance online upgrade due to missing architecture binary
            - Cluster has incomplete or invalid image catalog
            - Unable to create required cluster objects
            - Invalid cluster definition
            - Failing over
      then: Degraded
      messageFrom: /status/phaseReason
    - {when: [{field: /status/phase, is: [Waiting for user action]}], then: Suspended, messageFrom: /status/phaseReason}
    - when: [{has: /status/phase}]
      unless: [{field: /status/phase, is: [Cluster in healthy state]}]
      then: Progressing
      messageFrom: /status/phase
    # The write-ahead log then fills the volume, and no backup can be restored.
    - {when: [{condition: ContinuousArchiving=False}], then: Degraded}
    - {when: [{condition: Ready=False}], then: Progressing}
    - {when: [{field: /status/phase, is: [Cluster in healthy state]}], then: Healthy}
  otherwise: wait

- groups: [postgresql.cnpg.io]
  kinds: [Backup]
  cases:
    - when: [{field: /status/phase, is: [failed, walArchivingFailing, invalid backup definition]}]
      then: Degraded
      messageFrom: /status/error
    - {when: [{field: /status/phase, is: [completed]}], then: Healthy}
    - {when: [{has: /status/phase}], then: Progressing}
  otherwise: wait

- groups: [postgresql.cnpg.io]
  kinds: [ScheduledBackup]
  cases:
    - {when: [{has: /status/error}], then: Degraded, messageFrom: /status/error}
  otherwise: pass

# Earlier releases report no phase.
- groups: [postgresql.cnpg.io]
  kinds: [Pooler]
  cases:
    - {when: [{has: /status/error}], then: Degraded, messageFrom: /status/error}
    - {when: [{field: /status/phase, is: [failed]}], then: Degraded, messageFrom: /status/phaseReason}
    - {when: [{field: /status/phase, is: [paused]}], then: Suspended}
    - {when: [{field: /status/phase, is: [inactive]}], then: Progressing, messageFrom: /status/phaseReason}
    - {when: [{field: /status/instances, below: /spec/instances}], then: Progressing}
    - {when: [{has: /status}], then: Healthy}
  otherwise: wait

- groups: [postgresql.cnpg.io]
  kinds: [Database, DatabaseRole, Publication, Subscription]
  observedGeneration: onSuccess
  cases:
    - {when: [{field: /status/applied, is: [false]}], then: Degraded, messageFrom: /status/message}
    - {when: [{field: /status/applied, is: [true]}], then: Healthy}
    - {when: [{has: /status/message}], then: Progressing, messageFrom: /status/message}
  otherwise: wait
