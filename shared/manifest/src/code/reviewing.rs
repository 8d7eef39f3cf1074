codes! { "Reviewing a change";
    /// The kind has no such field. Fix its spelling or indentation, or remove it.
    UNKNOWN_FIELD = 5901;
    /// The field's value does not have the type or format that the kind requires, or is not one of
    /// the allowed values. Fix the value.
    WRONG_VALUE = 5902;
    /// The object lacks a field that its CustomResourceDefinition requires. Add the field.
    MISSING_FIELD = 5903;
    /// A cluster-scoped object sets a namespace, which is ignored, or a namespaced object sets none
    /// and is applied to `default`. Remove or add `metadata.namespace`.
    DOUBTFUL_SCOPE = 5904;
    /// Objects use a namespace that the repository does not declare. Declare the Namespace, or fix
    /// its spelling.
    UNDECLARED_NAMESPACE = 5905;
    /// A file's extension is close to a manifest's, such as `.YAML` or `.yaml.txt`, but does not
    /// match, so the file is not read. Rename it.
    OVERLOOKED_FILE = 5906;
    /// The object, its data or its annotations are larger than the API server accepts. Split the
    /// object, or move its content to an image or a volume.
    OVER_SERVER_LIMIT = 5907;
    /// A Pod or Pod template does not meet the Pod Security level that its namespace enforces, so
    /// the Pod is not created. Change the fields that the message names, or the namespace's level.
    POD_SECURITY = 5908;
    /// A file of manifests is beside a kustomization that does not list it, so its objects are not
    /// synced. Add the file to `resources`, or delete it.
    UNLISTED_FILE = 5909;
    /// A project allows every repository, namespace or cluster-scoped kind. List only what its team
    /// needs.
    OPEN_PROJECT = 5910;
    /// A project's list has a `!` pattern, which allows everything that the pattern does not
    /// exclude. List what is allowed instead.
    LONE_NEGATION = 5911;
    /// An ApplicationSet takes its project, namespace or repository from files or folders in Git,
    /// so anyone who can write those chooses their own permissions. Set the value in the template.
    CHOSEN_BY_TENANT = 5912;
    /// A project lists a namespaced kind among the cluster-scoped kinds, or the reverse. Move the
    /// kind to the other list.
    KIND_IN_WRONG_LIST = 5913;
    /// A tenant's namespace has no ResourceQuota or no NetworkPolicy. Declare the missing one.
    MISSING_NAMESPACE_POLICY = 5914;
    /// A ClusterRoleBinding gives the tenant engine, or a ServiceAccount that it impersonates,
    /// permissions in every namespace. Use a RoleBinding in each tenant's namespace instead.
    CLUSTER_WIDE_ENGINE = 5915;
    /// An object has `Prune=false`, which does not protect it when its Application is deleted. Add
    /// `Delete=false`.
    UNPRUNED_BUT_DELETED = 5916;
    /// An entry of a Tenant's `extraKinds` does not let the team use the kind: the kind is
    /// cluster-scoped, no engine reads it in the Tenant's namespaces, or the group or resource is
    /// wrong. Fix or remove the entry.
    UNUSABLE_EXTRA_KIND = 5917;
    /// The change gives a tenant more permissions than before. Have the platform's owners confirm
    /// that this is intended.
    WIDENS_PERMISSIONS = 5920;
    /// The change removes an object whose deletion needs approval. The object is only deleted after
    /// you run `engine-root approve`.
    NEEDS_APPROVAL = 5921;
    /// Nothing in the platform repository gives the ServiceAccount that syncs the object permission
    /// to write this kind, or to grant what this Role or binding grants. Ask the platform team for
    /// the permission.
    NOT_GRANTED = 5922;
    /// The base revision does not render, so the effect of the change cannot be determined. Compare
    /// with the last commit that was synced instead.
    BROKEN_BASE = 5923;
    /// The source of a nested RootSync could not be read, so its objects were not checked or
    /// compared. Fix the address, pass `--credentials`, or try again when its server is up.
    NOT_FOLLOWED = 5924;
    /// RootSyncs declare each other, so each waits for the other to be healthy. Declare the first
    /// one elsewhere.
    ROOTSYNC_CYCLE = 5925;
}
