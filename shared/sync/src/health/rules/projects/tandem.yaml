# Source: docs/reference/rootsync.md.

- groups: [configsync.gke.io]
  kinds: [RootSync]
  cases:
    - {when: [{condition: Stalled=True}], then: Degraded}
    - {when: [{condition: Reconciling|Syncing=True}], then: Progressing}
    - {when: [{condition: Healthy=False|Unknown}], then: Progressing}
    - {when: [{has: /status/observedGeneration}], then: Healthy}
  otherwise: wait

# As with an Application, a team's failure must not make the platform unhealthy.
- groups: [configsync.gke.io]
  kinds: [RepoSync]
  otherwise: pass
