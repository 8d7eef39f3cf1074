apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: applications.argoproj.io
spec:
  group: argoproj.io
  names:
    kind: Application
    listKind: ApplicationList
    plural: applications
    shortNames:
    - app
    - apps
    singular: application
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.sync.status
      name: Sync Status
      type: string
    - jsonPath: .status.health.status
      name: Health Status
      type: string
    - jsonPath: .status.sync.revision
      name: Revision
      priority: 10
      type: string
    - jsonPath: .spec.project
      name: Project
      priority: 10
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        properties:
          operation:
            description: A request to sync. The engine reports on it in `status.operationState` and removes it when it has ended.
            properties:
              info:
                description: Free-form information about the operation.
                items:
                  description: A name and a value, for information only.
                  properties:
                    name:
                      description: The name.
                      type: string
                    value:
                      description: The value.
                      type: string
                  required:
                  - name
                  - value
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                type: array
              initiatedBy:
                description: Who requested the operation.
                properties:
                  automated:
                    description: Whether a controller requested it. Sync windows treat it as automated.
                    type: boolean
                  username:
                    description: The user's name.
                    type: string
                type: object
                x-kubernetes-preserve-unknown-fields: true
              retry:
                description: How to retry after a failure. By default it is not retried.
                properties:
                  backoff:
                    description: The backoff between retries.
                    properties:
                      duration:
                        description: Seconds, or a duration such as `1m30s`; `5s` by default.
                        type: string
                      factor:
                        description: 2 by default.
                        minimum: 0.0
                        type: integer
                      maxDuration:
                        description: "`3m` by default."
                        type: string
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  limit:
                    description: The number of retries; a negative number means no limit.
                    type: integer
                  refresh:
                    description: Retry with the newest revision.
                    type: boolean
                type: object
                x-kubernetes-preserve-unknown-fields: true
              sync:
                description: What to sync.
                properties:
                  autoHealAttemptsCount:
                    description: Written by Argo CD on its own operations. It has no effect.
                    type: integer
                  dryRun:
                    description: Validate each write with a server-side dry run, and change nothing.
                    type: boolean
                  manifests:
                    description: "Not supported: manifests come from sources that the project permits. An operation that sets it fails."
                    items:
                      type: string
                    type: array
                  prune:
                    description: Delete objects that are no longer declared.
                    type: boolean
                  resources:
                    description: Sync only these objects, and run no hooks.
                    items:
                      description: One object of a partial sync.
                      properties:
                        group:
                          description: The API group; empty for the core group.
                          type: string
                        kind:
                          description: The kind.
                          type: string
                        name:
                          description: The name.
                          type: string
                        namespace:
                          description: The namespace; any if empty.
                          type: string
                      required:
                      - kind
                      - name
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    type: array
                  revision:
                    description: The revision of a single source.
                    type: string
                  revisions:
                    description: One revision for each of several sources.
                    items:
                      type: string
                    type: array
                  source:
                    description: "A single source: a repository, a revision, and a path or chart."
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  sources:
                    description: Several sources. If any is listed, `source` is not used.
                    items:
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    type: array
                  syncOptions:
                    description: Sync options that override those in the spec.
                    items:
                      type: string
                    type: array
                  syncStrategy:
                    description: Whether to run hooks.
                    properties:
                      apply:
                        description: Apply the objects and run no hooks.
                        properties:
                          force:
                            description: Delete and create again an object whose immutable fields changed.
                            type: boolean
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                      hook:
                        description: Run hooks, which is the default.
                        properties:
                          force:
                            description: Delete and create again an object whose immutable fields changed.
                            type: boolean
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                type: object
                x-kubernetes-preserve-unknown-fields: true
            type: object
            x-kubernetes-preserve-unknown-fields: true
          spec:
            description: What to deploy, where to, and when.
            properties:
              destination:
                description: The cluster and namespace to deploy to.
                properties:
                  name:
                    description: The cluster's name; `in-cluster` for the engine's own.
                    type: string
                  namespace:
                    description: The default namespace for objects that do not set one.
                    type: string
                  server:
                    description: The cluster's address; `https://kubernetes.default.svc` for the engine's own.
                    type: string
                type: object
                x-kubernetes-preserve-unknown-fields: true
              ignoreDifferences:
                description: Fields that others may change. They are neither compared nor overwritten.
                items:
                  description: Fields of some objects that others may change.
                  properties:
                    group:
                      description: The objects' API group, as a glob; empty for the core group.
                      type: string
                    jqPathExpressions:
                      description: jq path expressions, such as `.spec.containers[] | select(.name == "proxy")`.
                      items:
                        type: string
                      type: array
                    jsonPointers:
                      description: JSON pointers, such as `/spec/replicas`.
                      items:
                        type: string
                      type: array
                    kind:
                      description: Their kind, as a glob.
                      type: string
                    managedFieldsManagers:
                      description: Field managers whose fields are ignored.
                      items:
                        type: string
                      type: array
                    name:
                      description: Only the object of this name.
                      type: string
                    namespace:
                      description: Only objects in this namespace.
                      type: string
                  required:
                  - kind
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                type: array
              info:
                description: Free-form information about the Application.
                items:
                  description: A name and a value, for information only.
                  properties:
                    name:
                      description: The name.
                      type: string
                    value:
                      description: The value.
                      type: string
                  required:
                  - name
                  - value
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                type: array
              project:
                description: The AppProject whose rules apply.
                type: string
              revisionHistoryLimit:
                description: How many past syncs to keep in `status.history`; 10 by default and at most 100.
                minimum: 0.0
                type: integer
              source:
                description: "A single source: a repository, a revision, and a path or chart."
                type: object
                x-kubernetes-preserve-unknown-fields: true
              sourceHydrator:
                description: Not supported. An Application that sets it does not sync.
                type: object
                x-kubernetes-preserve-unknown-fields: true
              sources:
                description: Several sources. If any is listed, `source` is not used.
                items:
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                type: array
              syncPolicy:
                description: When and how to sync.
                properties:
                  automated:
                    description: Sync automatically.
                    properties:
                      allowEmpty:
                        description: Prune even when nothing is declared.
                        type: boolean
                      enabled:
                        description: "`false` turns automated sync off and keeps its settings."
                        type: boolean
                      prune:
                        description: Delete objects that are no longer declared.
                        type: boolean
                      selfHeal:
                        description: Revert changes that were made in the cluster.
                        type: boolean
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  managedNamespaceMetadata:
                    description: Labels and annotations for the destination Namespace, under `CreateNamespace=true`.
                    properties:
                      annotations:
                        additionalProperties:
                          type: string
                        description: The annotations.
                        type: object
                      labels:
                        additionalProperties:
                          type: string
                        description: The labels.
                        type: object
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  retry:
                    description: How to retry an automated sync that failed; five times by default.
                    properties:
                      backoff:
                        description: The backoff between retries.
                        properties:
                          duration:
                            description: Seconds, or a duration such as `1m30s`; `5s` by default.
                            type: string
                          factor:
                            description: 2 by default.
                            minimum: 0.0
                            type: integer
                          maxDuration:
                            description: "`3m` by default."
                            type: string
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                      limit:
                        description: The number of retries; a negative number means no limit.
                        type: integer
                      refresh:
                        description: Retry with the newest revision.
                        type: boolean
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  syncOptions:
                    description: Options such as `CreateNamespace=true`.
                    items:
                      type: string
                    type: array
                type: object
                x-kubernetes-preserve-unknown-fields: true
            required:
            - project
            - destination
            type: object
            x-kubernetes-preserve-unknown-fields: true
          status:
            description: The observed state and the result of the last operation.
            type: object
            x-kubernetes-preserve-unknown-fields: true
        required:
        - spec
        type: object
    served: true
    storage: true
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: appprojects.argoproj.io
spec:
  group: argoproj.io
  names:
    kind: AppProject
    listKind: AppProjectList
    plural: appprojects
    shortNames:
    - appproj
    - appprojs
    singular: appproject
  scope: Namespaced
  versions:
  - name: v1alpha1
    schema:
      openAPIV3Schema:
        properties:
          spec:
            description: What a group of Applications may read, where and what they may write, and when.
            properties:
              clusterResourceBlacklist:
                description: Cluster-scoped kinds that are refused. A kind that is named without a wildcard is refused whatever its scope.
                items:
                  description: Globs for a kind, and optionally for its objects' names.
                  properties:
                    group:
                      description: The API group; empty for the core group.
                      type: string
                    kind:
                      description: The kind.
                      type: string
                    name:
                      description: The object's name; empty for any.
                      type: string
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                type: array
              clusterResourceWhitelist:
                description: The cluster-scoped kinds that are allowed. Absent or empty allows none.
                items:
                  description: Globs for a kind, and optionally for its objects' names.
                  properties:
                    group:
                      description: The API group; empty for the core group.
                      type: string
                    kind:
                      description: The kind.
                      type: string
                    name:
                      description: The object's name; empty for any.
                      type: string
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                type: array
              description:
                description: Free text.
                type: string
              destinationServiceAccounts:
                description: The ServiceAccount to impersonate in each destination. The first matching entry is used.
                items:
                  description: The ServiceAccount to impersonate in the matching destinations.
                  properties:
                    defaultServiceAccount:
                      description: "`namespace:name`, or a name in the destination namespace."
                      type: string
                    namespace:
                      description: A glob for the Application's destination namespace.
                      type: string
                    server:
                      description: A glob for the cluster's URL.
                      type: string
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                type: array
              destinations:
                description: The clusters and namespaces that Applications may write to. Empty allows none.
                items:
                  description: A cluster, by server or name, and a namespace. Each is a glob that `!` negates.
                  properties:
                    name:
                      description: The cluster's name.
                      type: string
                    namespace:
                      description: The namespace.
                      type: string
                    server:
                      description: The cluster's URL.
                      type: string
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                type: array
              namespaceResourceBlacklist:
                description: Namespaced kinds that are refused. A kind that is named without a wildcard is refused whatever its scope.
                items:
                  description: Globs for a kind, and optionally for its objects' names.
                  properties:
                    group:
                      description: The API group; empty for the core group.
                      type: string
                    kind:
                      description: The kind.
                      type: string
                    name:
                      description: The object's name; empty for any.
                      type: string
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                type: array
              namespaceResourceWhitelist:
                description: The namespaced kinds that are allowed. Absent allows all; empty allows none.
                items:
                  description: Globs for a kind, and optionally for its objects' names.
                  properties:
                    group:
                      description: The API group; empty for the core group.
                      type: string
                    kind:
                      description: The kind.
                      type: string
                    name:
                      description: The object's name; empty for any.
                      type: string
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                type: array
              orphanedResources:
                description: Reports objects in a destination namespace that no Application manages.
                properties:
                  ignore:
                    description: Objects that are not reported. An empty kind matches any.
                    items:
                      description: Globs for a kind, and optionally for its objects' names.
                      properties:
                        group:
                          description: The API group; empty for the core group.
                          type: string
                        kind:
                          description: The kind.
                          type: string
                        name:
                          description: The object's name; empty for any.
                          type: string
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    type: array
                  warn:
                    description: Whether they give the Application a warning.
                    type: boolean
                type: object
                x-kubernetes-preserve-unknown-fields: true
              permitOnlyProjectScopedClusters:
                description: Allow only the clusters whose Secrets name this project.
                type: boolean
              roles:
                description: RBAC roles for the API, the CLI and the console.
                items:
                  description: A set of permissions on the project's Applications.
                  properties:
                    description:
                      description: Free text.
                      type: string
                    groups:
                      description: The groups that have the role.
                      items:
                        type: string
                      type: array
                    jwtTokens:
                      description: Argo CD's record of the role's tokens. Those tokens are not accepted.
                      items:
                        description: The record of one token.
                        properties:
                          exp:
                            description: When it expires, in seconds since 1970; never if absent.
                            type: integer
                          iat:
                            description: When it was issued, in seconds since 1970.
                            type: integer
                          id:
                            description: Its ID.
                            type: string
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                      type: array
                    name:
                      description: The role's name.
                      type: string
                    policies:
                      description: Lines of the form `p, proj:<project>:<role>, <resource>, <action>, <project>/<glob>, allow|deny`.
                      items:
                        type: string
                      type: array
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                type: array
              signatureKeys:
                description: If any, each commit must be signed with one of these keys.
                items:
                  description: A key in `argocd-gpg-keys-cm`.
                  properties:
                    keyID:
                      description: The key's ID or fingerprint, in hexadecimal.
                      type: string
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                type: array
              sourceNamespaces:
                description: Namespaces, besides the engine's own, whose Applications may use this project.
                items:
                  type: string
                type: array
              sourceRepos:
                description: Patterns for the repositories that Applications may read. Empty allows none.
                items:
                  type: string
                type: array
              syncWindows:
                description: When Applications may sync.
                items:
                  description: A recurring time in which syncs are allowed or denied.
                  properties:
                    andOperator:
                      description: Whether an Application must match every list that is given, rather than one.
                      type: boolean
                    applications:
                      description: Globs for the names of the Applications that it applies to.
                      items:
                        type: string
                      type: array
                    clusters:
                      description: Globs for the URLs or names of the clusters that it applies to.
                      items:
                        type: string
                      type: array
                    description:
                      description: Free text.
                      type: string
                    duration:
                      description: How long it stays open, such as `1h30m`.
                      type: string
                    kind:
                      description: "`allow` or `deny`."
                      type: string
                    manualSync:
                      description: Whether a manual sync is allowed while this window blocks syncs.
                      type: boolean
                    namespaces:
                      description: Globs for the destination namespaces that it applies to.
                      items:
                        type: string
                      type: array
                    schedule:
                      description: When the window opens, as five cron fields.
                      type: string
                    syncOverrun:
                      description: Whether a sync that has started may finish.
                      type: boolean
                    timeZone:
                      description: The schedule's time zone, such as `Europe/Rome`. UTC if absent.
                      type: string
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                type: array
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
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: applicationsets.argoproj.io
spec:
  group: argoproj.io
  names:
    kind: ApplicationSet
    listKind: ApplicationSetList
    plural: applicationsets
    shortNames:
    - appset
    - appsets
    singular: applicationset
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.resourcesCount
      name: Applications
      type: integer
    - jsonPath: .status.conditions[?(@.type=="ResourcesUpToDate")].status
      name: Up To Date
      type: string
    - jsonPath: .status.rollout.step
      name: Step
      type: integer
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        properties:
          spec:
            description: Which Applications to generate, and how to update them.
            properties:
              applyNestedSelectors:
                description: "Has no effect: the selectors of nested generators always apply."
                type: boolean
              generators:
                description: The generators. Each produces elements, and each element becomes one Application. The types are `list`, `git`, `clusters`, `matrix` and `merge`.
                items:
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                type: array
              goTemplate:
                description: Write templates in Go's style, as `{{.path.basename}}`.
                type: boolean
              goTemplateOptions:
                description: "`missingkey=error` makes a missing parameter an error."
                items:
                  type: string
                type: array
              ignoreApplicationDifferences:
                description: Fields of the Applications that others may change.
                items:
                  description: Fields that others may change.
                  properties:
                    jqPathExpressions:
                      description: jq path expressions, such as `.spec.sources[] | select(.ref == "values").targetRevision`.
                      items:
                        type: string
                      type: array
                    jsonPointers:
                      description: JSON pointers, such as `/spec/source/targetRevision`.
                      items:
                        type: string
                      type: array
                    name:
                      description: Only in the Application of this name.
                      type: string
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                type: array
              preservedFields:
                description: Labels and annotations that others may set on the Applications.
                properties:
                  annotations:
                    description: The annotations' keys.
                    items:
                      type: string
                    type: array
                  labels:
                    description: The labels' keys.
                    items:
                      type: string
                    type: array
                type: object
                x-kubernetes-preserve-unknown-fields: true
              strategy:
                description: The order in which Applications are synced and deleted.
                properties:
                  deletionOrder:
                    description: "`AllAtOnce`, which is the default, or `Reverse`: the last step's Applications are deleted first."
                    type: string
                  rollingSync:
                    description: The steps of `RollingSync`.
                    properties:
                      steps:
                        description: A step starts when the Applications of all earlier steps are synced and healthy.
                        items:
                          description: One step of a rollout.
                          properties:
                            matchExpressions:
                              description: Selects Applications by their labels.
                              items:
                                description: A label selector requirement is a selector that contains values, a key, and an operator that relates the key and values.
                                properties:
                                  key:
                                    description: key is the label key that the selector applies to.
                                    type: string
                                  operator:
                                    description: operator represents a key's relationship to a set of values. Valid operators are In, NotIn, Exists and DoesNotExist.
                                    type: string
                                  values:
                                    description: values is an array of string values. If the operator is In or NotIn, the values array must be non-empty. If the operator is Exists or DoesNotExist, the values array must be empty. This array is replaced during a strategic merge patch.
                                    items:
                                      type: string
                                    type: array
                                required:
                                - key
                                - operator
                                type: object
                                x-kubernetes-preserve-unknown-fields: true
                              type: array
                            maxUpdate:
                              description: "How many of them change at one time: a number, or a percentage such as `25%`. All by default."
                              x-kubernetes-preserve-unknown-fields: true
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        type: array
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  type:
                    description: "`AllAtOnce`, which is the default, or `RollingSync`."
                    type: string
                type: object
                x-kubernetes-preserve-unknown-fields: true
              syncPolicy:
                description: What the set may do to its Applications.
                properties:
                  applicationsSync:
                    description: "`sync`, which is the default, `create-only`, `create-update` or `create-delete`."
                    type: string
                  preserveResourcesOnDeletion:
                    description: Leave an Application's objects in place when the Application is deleted.
                    type: boolean
                type: object
                x-kubernetes-preserve-unknown-fields: true
              template:
                description: An Application's `metadata` and `spec`, in which every string is a template.
                type: object
                x-kubernetes-preserve-unknown-fields: true
              templatePatch:
                description: A template for YAML text that is merged into each Application.
                type: string
            required:
            - generators
            - template
            type: object
            x-kubernetes-preserve-unknown-fields: true
          status:
            description: The observed state of the set's Applications and of its rollout.
            type: object
            x-kubernetes-preserve-unknown-fields: true
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: reposyncs.configsync.gke.io
spec:
  group: configsync.gke.io
  names:
    kind: RepoSync
    listKind: RepoSyncList
    plural: reposyncs
    shortNames: []
    singular: reposync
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
                    description: "How to log in: none, token or ssh."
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
                    description: "How to log in: none or token."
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
                  includeCRDs:
                    description: Also apply the chart's crds folder.
                    type: boolean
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
              oci:
                description: "The image, for `sourceType: oci`."
                properties:
                  auth:
                    description: "How to log in: none or token."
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
                  reconcileTimeout:
                    description: How long an object may wait for what it depends on before that is an error, such as `5m`.
                    type: string
                type: object
                x-kubernetes-preserve-unknown-fields: true
              sourceFormat:
                description: Only `unstructured`.
                type: string
              sourceRepos:
                description: The other addresses from which submodules, remote bases and charts may be fetched. Each also allows all that is under it.
                items:
                  type: string
                type: array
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
