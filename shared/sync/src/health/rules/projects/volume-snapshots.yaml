# Source: the CRDs of kubernetes-csi/external-snapshotter.

- groups: &groups [snapshot.storage.k8s.io, groupsnapshot.storage.k8s.io]
  kinds: ["*Class"]
  otherwise: pass

- groups: *groups
  kinds: [VolumeSnapshot, VolumeSnapshotContent, VolumeGroupSnapshot, VolumeGroupSnapshotContent]
  cases:
    - {when: [{has: /status/error}], then: Degraded, messageFrom: /status/error/message}
    - {when: [{field: /status/readyToUse, is: [true]}], then: Healthy}
    - {when: [{field: /status/readyToUse, is: [false]}], then: Progressing, message: Waiting for the snapshot}
  otherwise: wait
