# Run with: promtool test rules tests/alerts.yaml
rule_files: [../docs/alerts.yaml]
tests:
- interval: 1m
  input_series:
  - {series: 'tandem_root_drift_total{sync="a",action="reverted"}', values: 0x9 1x40}
  - {series: 'tandem_root_drifted_objects{sync="a"}', values: 0x9 1x10 0x30}
  - {series: 'tandem_root_fights{sync="a"}', values: 0x9 1x10 0x30}
  - {series: 'tandem_root_stalled{sync="a"}', values: 0 1 1 0x6 1x10 0x30}
  - {series: 'tandem_root_held_deletions{sync="a"}', values: 0 1x20 0x30}
  - {series: 'tandem_build_info{instance="root",engine="engine-root"}', values: 1x50}
  - {series: 'tandem_leader{instance="root"}', values: 1x9 0x10 1x30}
  - {series: 'tandem_build_info{instance="tenant",engine="engine-tenant"}', values: 1x50}
  - {series: 'tandem_leader{instance="tenant"}', values: 1x50}
  promql_expr_test:
  - {expr: 'ALERTS{alertstate="firing"}', eval_time: 8m, exp_samples: []}
  - expr: count by (alertname) (ALERTS{alertstate="firing"})
    eval_time: 17m
    exp_samples:
    - {labels: '{alertname="TandemDriftReverted"}', value: 1}
    - {labels: '{alertname="TandemDriftLeft"}', value: 1}
    - {labels: '{alertname="TandemFight"}', value: 1}
    - {labels: '{alertname="TandemSyncStalled"}', value: 1}
    - {labels: '{alertname="TandemDeletionsHeld"}', value: 1}
    - {labels: '{alertname="TandemRootNotLeading"}', value: 1}
  - {expr: 'ALERTS{alertstate="firing"}', eval_time: 40m, exp_samples: []}
# Each fault begins at 10m and ends at 80m. Brief ones at the start, and a harmless condition, never fire.
- interval: 1m
  input_series:
  - {series: 'tandem_app_info{instance="a",namespace="argocd",name="fine",project="shop",health_status="Healthy"}', values: 1x130}
  - {series: 'tandem_app_info{instance="a",namespace="argocd",name="failed",project="shop",health_status="Healthy"}', values: 1x130}
  - {series: 'tandem_app_info{instance="a",namespace="argocd",name="invalid",project="shop",health_status="Healthy"}', values: 1x130}
  - {series: 'tandem_app_info{instance="a",namespace="argocd",name="unreadable",project="shop",health_status="Healthy"}', values: 1x130}
  - {series: 'tandem_app_info{instance="a",namespace="argocd",name="fought",project="shop",health_status="Healthy"}', values: 1x130}
  - {series: 'tandem_app_info{instance="a",namespace="argocd",name="shared",project="shop",health_status="Healthy"}', values: 1x130}
  - {series: 'tandem_app_info{instance="a",namespace="argocd",name="held",project="shop",health_status="Healthy"}', values: 1x130}
  # It moves to another replica, which must not restart the alert's timer.
  - {series: 'tandem_app_info{instance="a",namespace="argocd",name="ill",project="shop",health_status="Degraded"}', values: _x10 1x55 stale}
  - {series: 'tandem_app_info{instance="b",namespace="argocd",name="ill",project="shop",health_status="Degraded"}', values: _x65 1x15 stale}
  - {series: 'tandem_app_condition{namespace="argocd",name="fine",type="OrphanedResourceWarning"}', values: 1x130}
  - {series: 'tandem_app_condition{namespace="argocd",name="failed",type="SyncError"}', values: 1 1 1 stale _x6 1x70 stale}
  - {series: 'tandem_app_condition{namespace="argocd",name="invalid",type="InvalidSpecError"}', values: _x10 1x70 stale}
  - {series: 'tandem_app_condition{namespace="argocd",name="unreadable",type="ComparisonError"}', values: 1x7 stale _ 1x70 stale}
  - {series: 'tandem_app_condition{namespace="argocd",name="fought",type="FightWarning"}', values: _x10 1x70 stale}
  - {series: 'tandem_app_condition{namespace="argocd",name="shared",type="SharedResourceWarning"}', values: _x10 1x70 stale}
  - {series: 'tandem_app_condition{namespace="argocd",name="held",type="SyncHeldWarning"}', values: _x10 1x70 stale}
  - {series: 'tandem_appset_condition{namespace="argocd",name="set",type="RolloutStalled"}', values: 0x9 1x70 0x50}
  - {series: 'tandem_appset_condition{namespace="argocd",name="set",type="DeletionHeld"}', values: 0x130}
  - {series: 'tandem_notifications_total{instance="tenant",result="failed"}', values: 0x9 1+1x70 71x50}
  - {series: 'tandem_notifications_total{instance="root",result="sent"}', values: 0+1x130}
  - {series: 'tandem_reposync_stalled{sync="shop/repo-sync"}', values: 0x9 1x70 0x50}
  - {series: 'tandem_audit_lost_records_total{instance="tenant"}', values: 0x9 1+1x70 71x50}
  - {series: 'tandem_audit_history_failures_total{instance="tenant"}', values: 0+1x80 80x50}
  - {series: 'tandem_audit_sink_failures_total{instance="root"}', values: 0+1x80 80x50}
  - {series: 'tandem_build_info{instance="root",engine="engine-root"}', values: 1x130}
  - {series: 'tandem_leader{instance="root"}', values: 1x130}
  - {series: 'tandem_build_info{instance="tenant",engine="engine-tenant"}', values: 1x130}
  - {series: 'tandem_leader{instance="tenant"}', values: 1x9 0x70 1x50}
  promql_expr_test:
  - {expr: 'ALERTS{alertstate="firing"}', eval_time: 2m, exp_samples: []}
  - {expr: 'ALERTS{alertstate="firing"}', eval_time: 7m, exp_samples: []}
  - expr: count without (alertstate, severity) (ALERTS{alertstate="firing"})
    eval_time: 75m
    exp_samples:
    - {labels: '{alertname="TandemAppDegraded",namespace="argocd",name="ill",project="shop"}', value: 1}
    - {labels: '{alertname="TandemAppSyncFailed",namespace="argocd",name="failed",project="shop"}', value: 1}
    - {labels: '{alertname="TandemAppError",namespace="argocd",name="invalid",project="shop"}', value: 1}
    - {labels: '{alertname="TandemAppError",namespace="argocd",name="unreadable",project="shop"}', value: 1}
    - {labels: '{alertname="TandemAppFight",namespace="argocd",name="fought",project="shop"}', value: 1}
    - {labels: '{alertname="TandemAppSharedResource",namespace="argocd",name="shared",project="shop"}', value: 1}
    - {labels: '{alertname="TandemAppSyncHeld",namespace="argocd",name="held",project="shop"}', value: 1}
    - {labels: '{alertname="TandemApplicationSetStuck",namespace="argocd",name="set",type="RolloutStalled"}', value: 1}
    - {labels: '{alertname="TandemTenantNotLeading"}', value: 1}
    - {labels: '{alertname="TandemRepoSyncStalled",sync="shop/repo-sync"}', value: 1}
    - {labels: '{alertname="TandemAuditRecordsLost",instance="tenant"}', value: 1}
    - {labels: '{alertname="TandemAuditHistoryFailing",instance="tenant"}', value: 1}
    - {labels: '{alertname="TandemAuditSinkFailing",instance="root"}', value: 1}
    - {labels: '{alertname="TandemNotificationsLost",instance="tenant"}', value: 1}
  - {expr: 'ALERTS{alertstate="firing"}', eval_time: 100m, exp_samples: []}
