# Source: pkg/apis/monitoring in prometheus-operator/prometheus-operator.

# Available is False while no pod is ready and Degraded while only some are, as in any start or update.
- groups: [monitoring.coreos.com]
  kinds: [Prometheus, PrometheusAgent, Alertmanager, ThanosRuler]
  cases:
    - {when: [{field: /spec/paused, is: [true]}], then: Suspended, message: It is paused}
    - {when: [{condition: Reconciled=False}], then: Degraded}
    - {when: [{condition: Available=False|Degraded|Unknown}], then: Progressing}
    - {when: [{condition: Available=True}], then: Healthy}
  otherwise: wait

# These get a status only behind a feature gate, and only once a Prometheus selects them.
- groups: [monitoring.coreos.com]
  kinds: [ServiceMonitor, PodMonitor, Probe, PrometheusRule, ScrapeConfig, AlertmanagerConfig]
  cases:
    - {when: [{condition: Accepted=False, under: /status/bindings/*}], then: Degraded}
  otherwise: pass
