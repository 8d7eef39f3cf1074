# Prometheus alert rules for both engines. guides/monitoring.md says how to load them.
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
- name: tandem-tenant
  rules:
  - alert: TandemAppDegraded
    expr: max by (namespace, name, project) (tandem_app_info{health_status="Degraded"})
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: Application {{ $labels.name }} of project {{ $labels.project }} is degraded.
      description: '`engine-tenant app get {{ $labels.name }}` names the unhealthy objects.'
  - alert: TandemAppSyncFailed
    expr: >-
      max by (namespace, name, project) (tandem_app_info and on (namespace, name)
      tandem_app_condition{type="SyncError"})
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: Application {{ $labels.name }} of project {{ $labels.project }} cannot sync.
      description: '`engine-tenant app get {{ $labels.name }}` shows the cause.'
  - alert: TandemAppError
    expr: >-
      max by (namespace, name, project) (tandem_app_info and on (namespace, name)
      tandem_app_condition{type=~"InvalidSpecError|ComparisonError|DeletionError"})
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: Application {{ $labels.name }} of project {{ $labels.project }} is invalid, unreadable or stuck in deletion.
      description: '`engine-tenant app get {{ $labels.name }}` shows the cause.'
  - alert: TandemAppFight
    expr: >-
      max by (namespace, name, project) (tandem_app_info and on (namespace, name)
      tandem_app_condition{type="FightWarning"})
    for: 1m
    labels: {severity: warning}
    annotations:
      summary: Another writer keeps changing an object of Application {{ $labels.name }} of project {{ $labels.project }}.
      description: '`engine-tenant app get {{ $labels.name }}` names the object.'
  - alert: TandemAppSharedResource
    expr: >-
      max by (namespace, name, project) (tandem_app_info and on (namespace, name)
      tandem_app_condition{type="SharedResourceWarning"})
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: Application {{ $labels.name }} of project {{ $labels.project }} declares an object that has another owner.
      description: Declare the object in one place only.
  - alert: TandemAppSyncHeld
    expr: >-
      max by (namespace, name, project) (tandem_app_info and on (namespace, name)
      tandem_app_condition{type="SyncHeldWarning"})
    for: 1h
    labels: {severity: info}
    annotations:
      summary: Application {{ $labels.name }} of project {{ $labels.project }} has changes that are held back.
      description: Deletions wait for approval, or a sync window or a rollback blocks the sync.
  - alert: TandemApplicationSetStuck
    expr: max by (namespace, name, type) (tandem_appset_condition) > 0
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: ApplicationSet {{ $labels.name }} has the condition {{ $labels.type }}.
      description: The condition's message, in the set's status, gives the cause.
  - alert: TandemTenantNotLeading
    expr: absent(tandem_leader == 1 and on (instance) tandem_build_info{engine="engine-tenant"})
    for: 2m
    labels: {severity: critical}
    annotations:
      summary: No tenant engine is leading.
      description: Check the Pods of the Deployment engine-tenant, and that Prometheus scrapes their port `metrics`.
  - alert: TandemRepoSyncStalled
    expr: max by (sync) (tandem_reposync_stalled) > 0
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: RepoSync {{ $labels.sync }} cannot sync its newest commit.
      description: The last good state stays enforced. Its condition Stalled gives the cause.
- name: tandem
  rules:
  - alert: TandemAuditRecordsLost
    expr: sum by (instance) (increase(tandem_audit_lost_records_total[10m])) > 0
    labels: {severity: critical}
    annotations:
      summary: Some audit records of the engine at {{ $labels.instance }} are only in its log.
      description: Save that log. It also says why the history or the sink did not take them.
  - alert: TandemAuditHistoryFailing
    expr: sum by (instance) (increase(tandem_audit_history_failures_total[5m])) > 0
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: The engine at {{ $labels.instance }} cannot write its audit history.
      description: The records wait in memory. The engine's log gives the cause.
  - alert: TandemAuditSinkFailing
    expr: sum by (instance) (increase(tandem_audit_sink_failures_total[5m])) > 0
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: The engine at {{ $labels.instance }} cannot deliver audit records to the sink.
      description: The records wait in the history until it is full. The engine's log gives the cause.
  - alert: TandemNotificationsLost
    expr: sum by (instance) (increase(tandem_notifications_total{result=~"failed|dropped"}[10m])) > 0
    labels: {severity: warning}
    annotations:
      summary: The engine at {{ $labels.instance }} could not deliver a notification.
      description: The engine's log gives the cause.
