codes! { "The platform repository";
    /// A Tenant is invalid. Mend the field that the message names.
    INVALID_TENANT = 4501;
    /// Two Tenants want the same name, namespace or Application. Give it to one of them.
    TENANT_OVERLAP = 4502;
    /// A Tenant lists a namespace that belongs to Kubernetes, to an engine or to a cluster admin's
    /// account. Whoever can start a Pod there can use the accounts there. Choose another namespace.
    RESERVED_NAMESPACE = 4503;
    /// A ClusterSelector, NamespaceSelector or Cluster is invalid, empty or declared twice. Mend
    /// the field named.
    INVALID_SELECTOR = 4504;
    /// An object's selector annotation names a selector that the repository does not declare, or
    /// cannot be used on that object. Declare the selector, or mend the annotation.
    UNUSABLE_SELECTOR = 4505;
    /// The repository is in Config Sync's hierarchy format. Convert it as
    /// `docs/reference/selectors.md` describes.
    HIERARCHY_FORMAT = 4506;
}
