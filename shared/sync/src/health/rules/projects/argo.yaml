# Sources: pkg/apis in argoproj/argo-rollouts, argoproj/argo-workflows and argoproj/argo-events; api/v1alpha1 in
# argoproj-labs/gitops-promoter; docs/reference/applicationset.md. A Rollout is assessed in code.

# An Application has no health here, so that a parent does not wait for its children.
- groups: [argoproj.io]
  kinds: [Application, AppProject, "*Template", WorkflowEventBinding]
  otherwise: pass

- groups: [argoproj.io]
  kinds: [ApplicationSet]
  cases:
    - {when: [{condition: ErrorOccurred=True}], then: Degraded}
    - {when: [{condition: ResourcesUpToDate=False}], then: Degraded}
    - {when: [{condition: RolloutProgressing=True}], then: Progressing}
    - {when: [{condition: ResourcesUpToDate=True}], then: Healthy}
  otherwise: wait

# Inconclusive is final and is no pass, so waiting would never end.
- groups: [argoproj.io]
  kinds: [AnalysisRun, Experiment]
  cases:
    - {when: [{field: /status/phase, is: [Failed, Error, Inconclusive]}], then: Degraded, messageFrom: /status/message}
    - {when: [{condition: InvalidSpec=True}], then: Degraded}
    - {when: [{field: /status/phase, is: [Successful]}], then: Healthy}
    - {when: [{has: /status/phase}], then: Progressing}
  otherwise: wait

- groups: [argoproj.io]
  kinds: [Workflow]
  cases:
    - {when: [{field: /status/phase, is: [Failed, Error]}], then: Degraded, messageFrom: /status/message}
    - {when: [{field: /status/phase, is: [Succeeded]}], then: Healthy}
    - {when: [{field: /spec/suspend, is: [true]}], then: Suspended, message: The Workflow is suspended}
    - {when: [{has: /status/phase}], then: Progressing, messageFrom: /status/message}
  otherwise: wait

- groups: [argoproj.io]
  kinds: [CronWorkflow]
  cases:
    - {when: [{condition: SpecError|SubmissionError=True}], then: Degraded}
    - {when: [{field: /spec/suspend, is: [true]}], then: Healthy, message: The schedule is suspended}
  otherwise: healthy

- groups: [argoproj.io]
  kinds: [EventBus, EventSource, Sensor]
  cases:
    - {when: [{condition: Deployed=False, reason: [EventBusNotFound, EventBusNotReady]}], then: Progressing}
    - {when: [{condition: "*=False"}], then: Degraded}
    - {when: [{condition: "*=Unknown"}], then: Progressing}
    - {when: [{condition: Deployed=True}], then: Healthy}
  otherwise: wait

- groups: [promoter.argoproj.io]
  kinds: [ControllerConfiguration, RevertCommit]
  otherwise: pass

# Ready tells only that the controller ran. A check that is pending is an ordinary gate, which may stay shut for days.
- groups: [promoter.argoproj.io]
  kinds: ["*"]
  cases:
    - {when: [{condition: Ready=False}], then: Degraded}
    - {when: [{field: /status/phase, is: [failure]}], then: Degraded, message: &check A commit's check has failed}
    - {when: [{field: /status/*/*/phase, is: [failure]}], then: Degraded, message: *check}
    - {when: [{field: /status/*/commitStatuses/*/phase, is: [failure]}], then: Degraded, message: *check}
    - {when: [{field: /status/environments/*/*/commitStatuses/*/phase, is: [failure]}], then: Degraded, message: *check}
    - {when: [{condition: Ready=True}], then: Healthy}
  otherwise: conventions
