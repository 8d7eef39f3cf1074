# Source: pkg/apis/flagger/v1beta1 in fluxcd/flagger.

- groups: [flagger.app]
  kinds: [MetricTemplate, AlertProvider]
  otherwise: pass

- groups: [flagger.app]
  kinds: [Canary]
  cases:
    - {when: [{field: /status/phase, is: [Failed]}], then: Degraded, messageFrom: /status/conditions/*/message}
    - {when: [{field: /status/phase, is: [Initialized, Succeeded]}], then: Healthy}
    - {when: [{field: /status/phase, is: [Waiting, WaitingPromotion]}], then: Suspended, message: Waiting for approval}
    - {when: [{field: /spec/suspend, is: [true]}], then: Suspended, message: The Canary is suspended}
    - {when: [{has: /status/phase}], then: Progressing}
  otherwise: wait
