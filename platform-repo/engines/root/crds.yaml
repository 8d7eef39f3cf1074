apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: rootsyncs.configsync.gke.io
spec:
  group: configsync.gke.io
  names:
    kind: RootSync
    listKind: RootSyncList
    plural: rootsyncs
    shortNames: []
    singular: rootsync
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.lastSyncedCommit
      name: Synced
      type: string
    - jsonPath: .status.conditions[?(@.type=='Syncing')].status
      name: Syncing
      type: string
    - jsonPath: .status.conditions[?(@.type=='Stalled')].status
      name: Stalled
      type: string
    - jsonPath: .status.conditions[?(@.type=='Healthy')].status
      name: Healthy
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1beta1
    schema:
      openAPIV3Schema:
        properties:
          spec:
            description: What to sync, and how.
            properties:
              drift:
                description: What counts as drift, and what is done about it.
                properties:
                  additions:
                    description: "`keep` leaves the fields that controllers add; `revert` removes every field that Git does not declare."
                    type: string
                  manualManagers:
                    description: More field managers whose additions are removed as a person's. A name may end with `*`.
                    items:
                      type: string
                    type: array
                  mode:
                    description: "`revert` undoes drift; `report` only reports it."
                    type: string
                  tolerate:
                    description: What others may change.
                    items:
                      properties:
                        group:
                          description: Only objects of this API group; the core group is the empty string.
                          type: string
                        kind:
                          description: Only objects of this kind.
                          type: string
                        managers:
                          description: Field managers whose fields are left alone, except on policy kinds.
                          items:
                            type: string
                          type: array
                        name:
                          description: Only objects of this name.
                          type: string
                        namespace:
                          description: Only objects in this namespace.
                          type: string
                        paths:
                          description: JSON pointers, in which a step may end with `*`.
                          items:
                            type: string
                          type: array
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    type: array
                type: object
                x-kubernetes-preserve-unknown-fields: true
              git:
                description: "The repository, for `sourceType: git`."
                properties:
                  auth:
                    description: "How to log in: none, token, ssh, gcenode or gcpserviceaccount."
                    type: string
                  branch:
                    description: The branch to follow. The default is master, or the repository's default branch if it has no master.
                    type: string
                  caCertSecretRef:
                    description: The Secret whose key cert holds the server's CA certificate.
                    properties:
                      name:
                        description: The Secret's name.
                        type: string
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  dir:
                    description: The folder to sync. The default is the top.
                    type: string
                  gcpServiceAccountEmail:
                    description: The Google service account, for gcpserviceaccount.
                    type: string
                  insecureIgnoreHostKey:
                    description: Accept any SSH host key.
                    type: boolean
                  noSSLVerify:
                    description: Accept any TLS certificate.
                    type: boolean
                  period:
                    description: The time between polls. The default is 15s.
                    type: string
                  proxy:
                    description: The URL of an HTTP proxy.
                    type: string
                  repo:
                    description: The repository's address.
                    type: string
                  revision:
                    description: A tag, commit, ref or version range. Any value but HEAD overrides the branch.
                    type: string
                  secretRef:
                    description: The Secret with the keys username and token, or ssh and known_hosts.
                    properties:
                      name:
                        description: The Secret's name.
                        type: string
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  sendGoogleTokenToAnyHost:
                    description: Send the Google token even though the repository is not on one of Google's Git hosts.
                    type: boolean
                  signingKeys:
                    description: Public SSH or GPG keys. If given, only a commit or tag that one of them signed is synced.
                    items:
                      type: string
                    type: array
                type: object
                x-kubernetes-preserve-unknown-fields: true
              helm:
                description: "The chart, for `sourceType: helm`."
                properties:
                  auth:
                    description: "How to log in: none, token, gcenode, gcpserviceaccount or k8sserviceaccount."
                    type: string
                  caCertSecretRef:
                    description: The Secret whose key cert holds the server's CA certificate.
                    properties:
                      name:
                        description: The Secret's name.
                        type: string
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  chart:
                    description: The chart's name.
                    type: string
                  deployNamespace:
                    description: The release's namespace, in which objects that name no namespace are also put.
                    type: string
                  gcpServiceAccountEmail:
                    description: The Google service account, for gcpserviceaccount.
                    type: string
                  includeCRDs:
                    description: Also apply the chart's crds folder.
                    type: boolean
                  namespace:
                    description: The release's namespace only. Objects that name no namespace are put in default.
                    type: string
                  period:
                    description: The time between polls for a new version in the range. The default is 1h.
                    type: string
                  plainHTTP:
                    description: Reach an OCI registry without TLS.
                    type: boolean
                  releaseName:
                    description: The release's name. The default is release-name.
                    type: string
                  repo:
                    description: The chart repository, with https:// or oci://.
                    type: string
                  secretRef:
                    description: The Secret with the keys username and password, for token.
                    properties:
                      name:
                        description: The Secret's name.
                        type: string
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  sendGoogleTokenToAnyHost:
                    description: Send the Google token even though the server is not one of Google's registries.
                    type: boolean
                  values:
                    description: Values, which override those of valuesFileRefs.
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  valuesFileRefs:
                    description: Values files in ConfigMaps. A later one overrides an earlier one.
                    items:
                      description: A values file in a ConfigMap.
                      properties:
                        dataKey:
                          description: The key that holds the file. The default is values.yaml.
                          type: string
                        name:
                          description: The ConfigMap's name, in this resource's namespace.
                          type: string
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    type: array
                  version:
                    description: A version or a range of versions. The default is the latest.
                    type: string
                type: object
                x-kubernetes-preserve-unknown-fields: true
              notify:
                description: Webhooks that are told of drift, fights, held deletions and stalled syncs.
                items:
                  description: A webhook.
                  properties:
                    secretRef:
                      description: A Secret with the keys `url`, `authorization` or both.
                      properties:
                        name:
                          description: The name, in the RootSync's namespace.
                          type: string
                      required:
                      - name
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    url:
                      description: Where to post, unless the Secret has the key `url`.
                      type: string
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                type: array
              oci:
                description: "The image, for `sourceType: oci`."
                properties:
                  auth:
                    description: "How to log in: none, token, gcenode, gcpserviceaccount or k8sserviceaccount."
                    type: string
                  caCertSecretRef:
                    description: The Secret whose key cert holds the server's CA certificate.
                    properties:
                      name:
                        description: The Secret's name.
                        type: string
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  dir:
                    description: The folder to sync. The default is the top.
                    type: string
                  gcpServiceAccountEmail:
                    description: The Google service account, for gcpserviceaccount.
                    type: string
                  image:
                    description: The image, with a tag or a digest. The default tag is latest.
                    type: string
                  period:
                    description: The time between polls. The default is 15s.
                    type: string
                  plainHTTP:
                    description: Reach an OCI registry without TLS.
                    type: boolean
                  secretRef:
                    description: The Secret with the keys username and password, for token.
                    properties:
                      name:
                        description: The Secret's name.
                        type: string
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  sendGoogleTokenToAnyHost:
                    description: Send the Google token even though the server is not one of Google's registries.
                    type: boolean
                  signingKeys:
                    description: Public cosign keys, as PEM. If given, only an image that one of them signed is synced.
                    items:
                      type: string
                    type: array
                type: object
                x-kubernetes-preserve-unknown-fields: true
              override:
                description: Settings that are seldom changed.
                properties:
                  namespaceStrategy:
                    description: "`implicit` creates a namespace that objects name and nobody declares; `explicit` does not."
                    type: string
                  reconcileTimeout:
                    description: How long an object may wait for what it depends on before that is an error, such as `5m`.
                    type: string
                  roleRefs:
                    description: The roles to which this RootSync is confined. Without the field, it is a cluster admin.
                    items:
                      description: A role to bind.
                      properties:
                        kind:
                          description: "`Role` or `ClusterRole`."
                          type: string
                        name:
                          description: The role's name.
                          type: string
                        namespace:
                          description: Where the role applies. A Role needs it; a ClusterRole without it applies everywhere.
                          type: string
                      required:
                      - kind
                      - name
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    type: array
                type: object
                x-kubernetes-preserve-unknown-fields: true
              sourceFormat:
                description: Only `unstructured`.
                type: string
              sourceType:
                description: "`git`, which is the default, `helm` or `oci`."
                type: string
            type: object
            x-kubernetes-preserve-unknown-fields: true
          status:
            type: object
            x-kubernetes-preserve-unknown-fields: true
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
