codes! { "ApplicationSets and clusters";
    /// The ApplicationSet is invalid, or asks for something that Tandem does not do. Its
    /// Applications stay as they are until the field named is mended.
    INVALID_APPLICATION_SET = 5501;
    /// The ApplicationSet is valid, but probably does not do what its author means.
    APPLICATION_SET_NOTICE = 5502;
    /// A generator could not give its whole list, so the set deletes nothing. Mend the cause named.
    GENERATOR_FAILED = 5503;
    /// One file, cluster or list element gives no valid Application. Its Application stays as it
    /// is, and the set deletes nothing, until it is mended.
    INVALID_ELEMENT = 5504;
    /// A generated name belongs to an Application that the set may not take over. Rename or delete
    /// one of the two.
    APPLICATION_NAME_TAKEN = 5505;
    /// The set would delete more than half of its Applications. Restore them, or run
    /// `engine-tenant appset approve`.
    APPLICATION_DELETION_HELD = 5506;
    /// A cluster Secret is malformed, or two of them answer to one destination. Mend the Secret
    /// named.
    INVALID_CLUSTER = 5520;
    /// A cluster's credentials are not at hand: its Secret has not been read yet, or its plugin
    /// fails.
    CLUSTER_CREDENTIALS = 5521;
    /// A cluster's Secret keeps it for another project, or for other namespaces. Ask the platform
    /// team.
    CLUSTER_NOT_PERMITTED = 5522;
}
