codes! { "RootSyncs";
    /// The RootSync's `spec` is invalid, or asks for something that Tandem does not do. The last
    /// good commit stays enforced.
    INVALID_ROOTSYNC = 4001;
    /// The repository declares one object twice. Remove or rename one.
    DECLARED_TWICE = 4002;
    /// An annotation that steers the root engine has a value that it does not know, or is not
    /// supported.
    INVALID_DIRECTIVE = 4003;
    /// `config.kubernetes.io/depends-on` is malformed, or names an object that the repository does
    /// not declare.
    INVALID_DEPENDENCY = 4004;
    /// Objects depend on each other in a circle, so none of them can go first.
    DEPENDENCY_CYCLE = 4005;
    /// What the object waits for did not happen within `reconcileTimeout`. The engine goes on
    /// waiting.
    WAITED_TOO_LONG = 4006;
    /// The manifest has `ownerReferences`, whose UIDs differ on each cluster; the garbage collector
    /// would delete the object again and again. Remove them.
    OWNER_REFERENCES = 4007;
}
