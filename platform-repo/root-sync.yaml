# `engine-root bootstrap` applies this RootSync, with spec.git filled in from its flags.
#
# To change it by pull request instead, write spec.git out in full and remove the local-config
# annotation.
apiVersion: configsync.gke.io/v1beta1
kind: RootSync
metadata:
  name: root-sync
  namespace: config-management-system
  annotations:
    config.kubernetes.io/local-config: "true"
spec:
  sourceFormat: unstructured
  git:
    repo: https://git.example.com/platform.git
    auth: none
    period: 15s
  override:
    reconcileTimeout: 5m
