codes! { "RootSyncs";
    /// The RootSync's `spec` is invalid, or uses a feature that Tandem does not support. Fix the
    /// field that the message names. The engine keeps enforcing the last good commit until then.
    INVALID_ROOTSYNC = 4001;
    /// The repository declares the same object twice. Remove or rename one of them.
    DECLARED_TWICE = 4002;
    /// An annotation that configures the root engine has an unknown value, or is not supported. Fix
    /// or remove the annotation.
    INVALID_DIRECTIVE = 4003;
    /// `config.kubernetes.io/depends-on` is malformed, or names an object that the repository does
    /// not declare. Fix the annotation, or declare the object.
    INVALID_DEPENDENCY = 4004;
    /// The dependencies between objects form a cycle, so none of them can be applied first. Remove
    /// one of the dependencies.
    DEPENDENCY_CYCLE = 4005;
    /// An object has waited for longer than `reconcileTimeout`. The engine keeps waiting. Fix what
    /// the object is waiting for, which the message names.
    WAITED_TOO_LONG = 4006;
    /// The manifest has `ownerReferences`. Their UIDs differ on each cluster, so the garbage
    /// collector would delete the object repeatedly. Remove them.
    OWNER_REFERENCES = 4007;
}
