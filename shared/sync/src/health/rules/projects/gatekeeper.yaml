# Source: apis/status in open-policy-agent/gatekeeper.

# Each of Gatekeeper's pods reports apart. The state `error` of an enforcement point does not count: it can mean only
# that a policy in Rego has no ValidatingAdmissionPolicy.
- groups: ["*.gatekeeper.sh"]
  kinds: ["*"]
  cases:
    - when:
        - {has: /status/byPod/*/observedGeneration}
        - {field: /status/byPod/*/observedGeneration, below: /metadata/generation}
      then: Progressing
      message: Waiting for Gatekeeper to see the latest spec
    - {when: [{has: /status/byPod/*/errors}], then: Degraded, messageFrom: /status/byPod/*/errors/*/message}
    - {when: [{has: /status/byPod}], then: Healthy}
  otherwise: conventions
