# Source: Kubernetes' API reference, batch/v1 CronJobStatus and policy/v1 PodDisruptionBudgetStatus.

# A CronJob has no status until its first run, which may be a year away.
- groups: [batch]
  kinds: [CronJob]
  cases:
    - {when: [{field: /spec/suspend, is: [true]}], then: Healthy, message: The schedule is suspended}
    - when: [{field: /status/lastSuccessfulTime, below: /status/lastScheduleTime}]
      unless: [{has: /status/active}]
      then: Degraded
      message: Its last Job did not succeed
  otherwise: healthy

# A budget that is short of pods still does its job. The pods' workload reports them, and may be in a later wave.
- groups: [policy]
  kinds: [PodDisruptionBudget]
  cases:
    - {when: [{condition: DisruptionAllowed=False, reason: [SyncFailed]}], then: Degraded}
    - {when: [{condition: DisruptionAllowed=False}], then: Healthy, message: It allows no disruption at present}
    - {when: [{condition: DisruptionAllowed=True}], then: Healthy}
  otherwise: pass
