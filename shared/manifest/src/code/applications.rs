codes! { "Applications";
    /// The Application's `spec` is invalid, or uses a feature that Tandem does not support. Fix the
    /// field that the message names.
    INVALID_APPLICATION = 5001;
    /// The Application's `operation` is invalid, or includes its own manifests. Fix the field that
    /// the message names, and request the operation again.
    INVALID_OPERATION = 5002;
    /// The Application's project does not exist. There is no built-in `default` project. Ask the
    /// platform team which project to use.
    UNKNOWN_PROJECT = 5003;
    /// The destination does not match any registered cluster. Check it against
    /// `engine-tenant cluster list`, or register the cluster.
    UNKNOWN_DESTINATION = 5004;
    /// A sync wave, hook, hook delete policy or sync option is not one that Tandem recognizes. Fix
    /// the annotation or option that the message names.
    INVALID_SYNC_SETTING = 5005;
    /// An `ignoreDifferences` entry has a malformed JSON pointer, or a jq expression that is
    /// malformed, selects no field or exceeds its evaluation limit. Fix the entry.
    INVALID_IGNORE_RULE = 5006;
    /// A tenant's manifest has one of the root engine's ownership labels or annotations. Remove the
    /// label or annotation that the message names.
    FORGED_OWNERSHIP_MARKER = 5010;
    /// The root engine owns the object, or has claimed its name. Remove or rename the object, or
    /// ask the platform team.
    ROOT_CLAIM = 5011;
    /// A nested Application, ApplicationSet or AppProject is not confined to its parent's project.
    /// Use the parent's project.
    NESTED_PROJECT = 5012;
    /// A namespaced object has no namespace. Set the Application's `spec.destination.namespace`, or
    /// the object's `metadata.namespace`.
    NO_DESTINATION_NAMESPACE = 5013;
    /// The destination Namespace is missing or inaccessible, and the engine may not create it. Ask
    /// the platform team for it.
    NAMESPACE_UNAVAILABLE = 5014;
    /// The sources declare no objects, so an automated sync would delete everything. If that is
    /// intended, set `allowEmpty`, or sync manually.
    WOULD_EMPTY_APPLICATION = 5020;
    /// A hook failed, or was deleted before the engine read its result. Check its logs, then push a
    /// fix or sync again.
    HOOK_FAILED = 5021;
    /// An object became Degraded while a later sync wave or hook was waiting for it. Fix the
    /// object, then sync again.
    WAVE_DEGRADED = 5022;
    /// The sync timed out while waiting. Fix what it was waiting for, or increase the
    /// `tandem.gitops/wait-timeout` annotation.
    WAIT_TIMED_OUT = 5023;
}
