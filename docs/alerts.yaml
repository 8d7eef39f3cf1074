# Prometheus alert rules for the root engine. For the Prometheus Operator, put `groups` under a PrometheusRule's `spec`.
# Scrape each Pod's port `metrics`, 9090.
groups:
- name: tandem-root
  rules:
  - alert: TandemDriftReverted
    expr: sum by (sync) (increase(tandem_root_drift_total{action="reverted"}[10m])) > 0
    labels: {severity: warning}
    annotations:
      summary: Someone changed an object of RootSync {{ $labels.sync }}, and the change was reverted.
      description: Its DriftReverted Events name the object, the fields and the writer.
  - alert: TandemDriftLeft
    expr: max by (sync) (tandem_root_drifted_objects) > 0
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: Objects of RootSync {{ $labels.sync }} differ from Git and are not being reverted.
      description: It is paused or in report mode. `engine-root status` lists them.
  - alert: TandemFight
    expr: max by (sync) (tandem_root_fights) > 0
    for: 1m
    labels: {severity: warning}
    annotations:
      summary: Another writer keeps changing an object of RootSync {{ $labels.sync }}.
      description: '`engine-root status` names the writer, and the rule that would tolerate it.'
  - alert: TandemSyncStalled
    expr: max by (sync) (tandem_root_stalled) > 0
    for: 5m
    labels: {severity: critical}
    annotations:
      summary: RootSync {{ $labels.sync }} cannot sync its newest commit.
      description: The last good state stays enforced. `engine-root status` lists the errors.
  - alert: TandemDeletionsHeld
    expr: max by (sync) (tandem_root_held_deletions) > 0
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: Deletions of RootSync {{ $labels.sync }} wait for approval.
      description: Review them with `engine-root status`, then approve or revert the commit.
  - alert: TandemRootNotLeading
    expr: absent(tandem_leader == 1 and on (instance) tandem_build_info{engine="engine-root"})
    for: 2m
    labels: {severity: critical}
    annotations:
      summary: No root engine is leading, so nothing is enforced.
      description: Check the Pods of the Deployment engine-root, and that Prometheus scrapes their port `metrics`.
