# Source: api/v1/status.proto in solo-io/solo-kit. A state can be written as its number, which no convention explains.

- groups: [gloo.solo.io, "*.gloo.solo.io", gateway.solo.io]
  kinds: ["*"]
  cases:
    - when: [{field: /status/statuses/*/state, is: [2, 3, Rejected, Warning]}]
      then: Degraded
      messageFrom: /status/statuses/*/reason
    - {when: [{field: /status/state, is: [2, 3, Rejected, Warning]}], then: Degraded, messageFrom: /status/reason}
    - {when: [{field: /status/statuses/*/state, is: [0, Pending]}], then: Progressing, message: Waiting for validation}
    - {when: [{field: /status/state, is: [0, Pending]}], then: Progressing, message: Waiting for validation}
    - {when: [{field: /status/statuses/*/state, is: [1, Accepted]}], then: Healthy}
    - {when: [{field: /status/state, is: [1, Accepted]}], then: Healthy}
  otherwise: conventions
