codes! { "The platform repository";
    /// A Tenant is invalid. Fix the field that the message names.
    INVALID_TENANT = 4501;
    /// Two Tenants use the same name, namespace or Application. Assign it to only one of them.
    TENANT_OVERLAP = 4502;
    /// A Tenant lists a namespace that belongs to Kubernetes or to an engine, or that contains a
    /// cluster administrator's ServiceAccount. Anyone who can start a Pod in a namespace can use
    /// its ServiceAccounts. Choose another namespace.
    RESERVED_NAMESPACE = 4503;
    /// A ClusterSelector, NamespaceSelector or Cluster is invalid, empty or declared twice. Fix the
    /// field that the message names.
    INVALID_SELECTOR = 4504;
    /// An object's selector annotation names a selector that the repository does not declare, or
    /// the annotation cannot be used on that object. Declare the selector, or fix the annotation.
    UNUSABLE_SELECTOR = 4505;
    /// The repository uses Config Sync's hierarchy format. Convert it as described in
    /// `docs/reference/selectors.md`.
    HIERARCHY_FORMAT = 4506;
}
