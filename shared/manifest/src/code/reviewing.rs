codes! { "Reviewing a change";
    /// The kind has no such field. Mend its spelling or indentation, or remove it.
    UNKNOWN_FIELD = 5901;
    /// The field's value is not of the type, the form or the values that its kind allows. Mend it.
    WRONG_VALUE = 5902;
    /// The kind's CustomResourceDefinition requires a field that the object lacks. Add it.
    MISSING_FIELD = 5903;
    /// A cluster-scoped object names a namespace, which is ignored; or a namespaced one names none,
    /// and goes to `default`. Remove or add `metadata.namespace`.
    DOUBTFUL_SCOPE = 5904;
    /// Objects name a namespace that the repository does not declare. Declare it, or mend its
    /// spelling.
    UNDECLARED_NAMESPACE = 5905;
    /// A file's name ends almost as a manifest's does, such as `.YAML` or `.yaml.txt`, so it is not
    /// read. Rename it.
    OVERLOOKED_FILE = 5906;
    /// A project allows every repository, namespace or cluster-scoped kind. List what its team
    /// needs.
    OPEN_PROJECT = 5910;
    /// A project's list has a `!` pattern, which allows everything else. List what is allowed
    /// instead.
    LONE_NEGATION = 5911;
    /// An ApplicationSet takes its project, namespace or repository from files or folders in Git,
    /// so whoever writes those chooses their own bounds. Write the value in the template.
    CHOSEN_BY_TENANT = 5912;
    /// A project lists a namespaced kind among the cluster-scoped ones, or the reverse. Move it to
    /// the other list.
    KIND_IN_WRONG_LIST = 5913;
    /// A tenant's namespace has no ResourceQuota or no NetworkPolicy. Declare one.
    UNFENCED_NAMESPACE = 5914;
    /// A ClusterRoleBinding gives the tenant engine, or an account that it acts as, rights in every
    /// namespace. Use a RoleBinding in each tenant's namespace.
    CLUSTER_WIDE_ENGINE = 5915;
    /// An object has `Prune=false`, which does not keep it when its Application is deleted. Add
    /// `Delete=false`.
    UNPRUNED_BUT_DELETED = 5916;
    /// The change lets a tenant do more than before. Have the platform's owners confirm that it is
    /// meant.
    WIDENS_RIGHTS = 5920;
    /// The change removes an object that is deleted only after `engine-root approve`.
    NEEDS_APPROVAL = 5921;
    /// Nothing in the platform repository lets the project's account write this kind. Ask the
    /// platform team for it.
    NOT_GRANTED = 5922;
    /// The base revision does not render, so what the change does to it is not known. Compare with
    /// the last commit that was synced.
    BROKEN_BASE = 5923;
}
