codes! { "Applying and pruning";
    /// The API server rejected the object. The message comes from the API server. Fix the manifest
    /// accordingly.
    REJECTED = 3001;
    /// The engine's ServiceAccount lacks the RBAC permission for this request, or an admission
    /// policy or quota denied it. Grant the permission, or satisfy the policy or quota. The engine
    /// retries.
    FORBIDDEN = 3002;
    /// The API server did not respond. The engine retries, and deletes nothing in the meantime. If
    /// the error persists, check the API server and the network.
    UNREACHABLE = 3003;
    /// The cluster does not serve this kind. Check `apiVersion` and `kind`, or install the CRD. The
    /// engine retries.
    UNKNOWN_KIND = 3004;
    /// The manifest changes an immutable field of an existing object. Rename the object, or allow
    /// it to be recreated.
    IMMUTABLE = 3005;
    /// The object's namespace does not exist. Declare the Namespace in the platform repository.
    NO_NAMESPACE = 3006;
    /// Another RootSync or Application already owns the live object, and continues to manage it.
    /// Remove the object from one of the two.
    OTHER_OWNER = 3007;
    /// The live object is being deleted. The engine creates it again once its finalizers have
    /// finished. If the error persists, check those finalizers.
    TERMINATING = 3008;
    /// The engine cannot read or write its inventory Secrets, so it creates and deletes nothing.
    /// Check its permissions on Secrets in its own namespace, and check that an older release is
    /// not running against an inventory that a newer release wrote.
    INVENTORY = 3009;
    /// A Secret's `data` or `stringData` has a value that is not a string, or `data` has a value
    /// that is not valid base64. Quote or encode the value.
    INVALID_SECRET = 3010;
    /// Another controller or person keeps changing a managed object. Stop that writer, or add a
    /// tolerance for its field manager or for the field.
    FIGHT = 3011;
    /// Someone added a key to a managed Secret by hand. The engine keeps the key, because it may be
    /// the only copy of the value. Delete the key, or declare it in Git.
    KEY_ADDED_BY_HAND = 3012;
    /// Two items of a list have the same key, such as two environment variables with the same name.
    /// Both are applied, as with kubectl. Remove one of them.
    REPEATED_KEY = 3013;
    /// The ConfigMap `tandem-data-kinds` is malformed, so the engine deletes nothing. Fix the line
    /// that the message names.
    INVALID_DATA_KINDS = 3014;
    /// The change would remove a generated value from a Secret, or scale down a StatefulSet that
    /// then deletes its PersistentVolumeClaims. Revert the change, or annotate the object or its
    /// Application with `tandem.gitops/deletion: allowed`.
    LOSES_DATA = 3015;
}
