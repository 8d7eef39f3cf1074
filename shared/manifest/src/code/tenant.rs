codes! { "Applications";
    /// The Application's `spec` is invalid, or asks for something that Tandem does not do. Mend the
    /// field named.
    INVALID_APPLICATION = 5001;
    /// The Application's `operation` is invalid, or carries its own manifests. Mend the field named
    /// and ask again.
    INVALID_OPERATION = 5002;
    /// The Application's project does not exist. There is no built-in `default` project; ask the
    /// platform team.
    UNKNOWN_PROJECT = 5003;
    /// The destination is no cluster that the engine knows.
    UNKNOWN_DESTINATION = 5004;
    /// A wave, hook, delete policy or sync option is not one that Tandem knows. Mend the annotation
    /// or option named.
    INVALID_SYNC_SETTING = 5005;
    /// An `ignoreDifferences` entry has a malformed pointer, or a jq expression that is malformed,
    /// names no field or runs past its budget. Mend it.
    INVALID_IGNORE_RULE = 5006;
    /// A tenant's manifest carries the root engine's marks. Remove the annotation or label named.
    FORGED_MARK = 5010;
    /// The root engine owns or has claimed the object's name. Remove or rename it, or ask the
    /// platform team.
    ROOT_CLAIM = 5011;
    /// A nested Application, ApplicationSet or AppProject reaches beyond its parent's project. Name
    /// the parent's project.
    NESTED_PROJECT = 5012;
    /// A namespaced object has no namespace. Set `spec.destination.namespace`, or the object's own.
    NO_DESTINATION_NAMESPACE = 5013;
    /// The destination Namespace is missing or out of reach, and the engine may not create it. Ask
    /// the platform team.
    NAMESPACE_UNAVAILABLE = 5014;
    /// The sources declare nothing, so an automated sync would delete everything. Set `allowEmpty`,
    /// or sync by hand.
    WOULD_EMPTY_APPLICATION = 5020;
    /// A hook failed, or was deleted before its result was read. See its logs, then push a fix or
    /// sync again.
    HOOK_FAILED = 5021;
    /// An object became Degraded while a later wave or hook was waiting for it.
    WAVE_DEGRADED = 5022;
    /// A wait reached its deadline. Mend what it waited for, or raise the
    /// `tandem.gitops/wait-timeout` annotation.
    WAIT_TIMED_OUT = 5023;
}
