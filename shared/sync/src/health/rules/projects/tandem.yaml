# Source: docs/reference/rootsync.md.

# A RootSync often declares itself, so its condition Healthy must not count: once false, it would keep itself false.
- groups: [configsync.gke.io]
  kinds: [RootSync]
  cases:
    - {when: [{condition: Stalled=True}], then: Degraded}
    - {when: [{condition: Reconciling=True}], then: Progressing}
    - {when: [{has: /status/observedGeneration}], then: Healthy}
  otherwise: pass
