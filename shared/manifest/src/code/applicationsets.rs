codes! { "ApplicationSets and clusters";
    /// The ApplicationSet is invalid, or uses a feature that Tandem does not support. Fix the field
    /// that the message names. Its Applications are left unchanged until then.
    INVALID_APPLICATION_SET = 5501;
    /// The ApplicationSet is valid, but probably does not do what its author intended. Review the
    /// setting that the message describes.
    APPLICATION_SET_NOTICE = 5502;
    /// A generator could not produce its complete list, so the ApplicationSet deletes nothing. Fix
    /// the cause that the message names.
    GENERATOR_FAILED = 5503;
    /// One file, cluster or list element does not produce a valid Application. Fix it. Until then,
    /// its Application is left unchanged and the ApplicationSet deletes nothing.
    INVALID_ELEMENT = 5504;
    /// A generated name is already used by an Application that the ApplicationSet may not adopt.
    /// Rename or delete one of the two.
    APPLICATION_NAME_TAKEN = 5505;
    /// The ApplicationSet would delete more than half of its Applications, so the deletion is held.
    /// Restore them, or run `engine-tenant appset approve`.
    APPLICATION_DELETION_HELD = 5506;
    /// A cluster Secret is malformed, or two cluster Secrets match the same destination. Fix the
    /// Secret that the message names.
    INVALID_CLUSTER = 5520;
    /// A cluster's credentials are unavailable, because its Secret has not been read yet or its
    /// credential plugin fails. If the error persists, check the Secret and the plugin.
    CLUSTER_CREDENTIALS = 5521;
    /// The cluster's Secret restricts the cluster to another project or to other namespaces. Ask
    /// the platform team for access.
    CLUSTER_NOT_PERMITTED = 5522;
}
