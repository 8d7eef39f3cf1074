codes! { "Applying and pruning";
    /// The API server refused the object. The message is the server's; correct the manifest.
    REJECTED = 3001;
    /// The engine's account may not do this, or an admission policy or quota denied it. It is tried
    /// again.
    FORBIDDEN = 3002;
    /// The API server did not answer. Nothing is deleted meanwhile, and the request is tried again.
    UNREACHABLE = 3003;
    /// The cluster does not serve this kind. Check `apiVersion` and `kind`, or install the CRD; it
    /// is tried again.
    UNKNOWN_KIND = 3004;
    /// The field cannot change on an existing object. Rename the object, or allow it to be
    /// recreated.
    IMMUTABLE = 3005;
    /// The object's namespace does not exist. Declare it in the platform repository.
    NO_NAMESPACE = 3006;
    /// Another RootSync or Application owns the live object and keeps it. Remove it from one of the
    /// two.
    OTHER_OWNER = 3007;
    /// The live object is being deleted. It is created again once its finalizers have finished.
    TERMINATING = 3008;
    /// The inventory Secrets cannot be read or written, so nothing is created or deleted. Check the
    /// engine's rights on Secrets in its own namespace, and that no older release runs on a newer
    /// one's inventory.
    INVENTORY = 3009;
    /// A Secret's `data` or `stringData` holds something other than text, or `data` holds text that
    /// is not base64.
    INVALID_SECRET = 3010;
    /// Another writer keeps changing a managed object. Stop it, or tolerate its manager or the
    /// field.
    FIGHT = 3011;
    /// A person has added a key to a managed Secret. It is kept, since it may be the only copy;
    /// delete or declare it.
    KEY_ADDED_BY_HAND = 3012;
    /// A list has two items with one key, such as a variable's name. Both are applied, as by
    /// kubectl; remove one.
    REPEATED_KEY = 3013;
    /// The ConfigMap `tandem-data-kinds` is malformed, so the engine deletes nothing. Correct the
    /// line named.
    INVALID_DATA_KINDS = 3014;
    /// The change would drop a generated value from a Secret, or scale down a StatefulSet that then
    /// deletes its claims. Undo it, or annotate the object or its Application
    /// `tandem.gitops/deletion: allowed`.
    LOSES_DATA = 3015;
}
