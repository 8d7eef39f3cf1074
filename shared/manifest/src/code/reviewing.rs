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
    /// The change gives a tenant more permissions than before. Have the platform's owners confirm
    /// that this is intended.
    WIDENS_PERMISSIONS = 5920;
    /// The change removes an object whose deletion needs approval. The object is only deleted after
    /// you run `engine-root approve`.
    NEEDS_APPROVAL = 5921;
    /// Nothing in the platform repository gives the project's ServiceAccount permission to write
    /// this kind. Ask the platform team to grant it.
    NOT_GRANTED = 5922;
    /// The base revision does not render, so the effect of the change cannot be determined. Compare
    /// with the last commit that was synced instead.
    BROKEN_BASE = 5923;
}
