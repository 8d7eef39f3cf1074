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
                description: The platform repository.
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
              notify:
                description: Webhooks that are told of drift, fights, held deletions and stalled syncs.
                items:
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
              override:
                description: Settings that are seldom changed.
                properties:
                  namespaceStrategy:
                    description: "`implicit` creates a namespace that objects name and nobody declares; `explicit` does not."
                    type: string
                  reconcileTimeout:
                    description: How long an object may wait for what it depends on before that is an error, such as `5m`.
                    type: string
                type: object
                x-kubernetes-preserve-unknown-fields: true
              sourceFormat:
                description: Only `unstructured`.
                type: string
              sourceType:
                description: Only `git`.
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
