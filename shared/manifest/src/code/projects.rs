codes! { "Projects and application sources";
    /// The AppProject is invalid, or sets a field that Tandem does not implement and that could
    /// change what the project allows. Fix the field that the message names. None of the project's
    /// Applications sync until then.
    INVALID_PROJECT = 5301;
    /// A setting of the AppProject has no effect. Its Applications still sync. Fix or remove the
    /// setting.
    PROJECT_NOTICE = 5302;
    /// The Application reads a repository that its project does not allow. Add the repository to
    /// the project's `sourceRepos`.
    REPO_NOT_PERMITTED = 5310;
    /// The project does not allow this cluster and namespace. Add them to the project's
    /// `destinations`.
    DESTINATION_NOT_PERMITTED = 5311;
    /// The project does not allow this kind. Remove the object, or change the project's list that
    /// the message names.
    KIND_NOT_PERMITTED = 5312;
    /// The project does not accept Applications from this namespace. Add the namespace to the
    /// project's `sourceNamespaces`.
    APP_NAMESPACE_NOT_PERMITTED = 5313;
    /// The project lists ServiceAccounts to impersonate, but none for this destination. Add one to
    /// `destinationServiceAccounts`.
    NO_DESTINATION_ACCOUNT = 5314;
    /// One of the project's sync windows blocks the sync. The sync starts when the window allows
    /// it.
    SYNC_WINDOW_CLOSED = 5315;
    /// A source of the Application is invalid, or uses a feature that Tandem does not support. Fix
    /// the field that the message names.
    INVALID_SOURCE = 5401;
    /// A repository Secret is invalid, or uses a feature that Tandem does not support. Fix the key
    /// that the message names.
    INVALID_REPO_SECRET = 5402;
    /// The project requires signed commits, but none of its `signatureKeys` is in
    /// `argocd-gpg-keys-cm`. Add the public key to that ConfigMap.
    MISSING_SIGNATURE_KEY = 5403;
    /// The Application's sources declare the same object more than once. The last declaration is
    /// used. Remove the others.
    REPEATED_RESOURCE = 5404;
    /// The health checks in `argocd-cm` cannot be parsed. Fix the key that the message names.
    INVALID_HEALTH_CHECK = 5450;
    /// A notification cannot be sent as its subscription specifies. Fix the annotation, or the key
    /// of `argocd-notifications-cm`, that the message names.
    INVALID_NOTIFICATION = 5451;
    /// A webhook secret in `argocd-secret` is unusable, so webhooks from that provider are
    /// rejected. Fix the key that the message names.
    INVALID_WEBHOOK_SECRET = 5452;
    /// A restrictive setting in `argocd-cm` or `argocd-cmd-params-cm` cannot be parsed, so
    /// everything that it could restrict is paused. Fix the key that the message names.
    UNREADABLE_SETTING = 5460;
    /// A setting in `argocd-cm` or `argocd-cmd-params-cm` forbids this. Ask the platform team about
    /// the key that the message names.
    FORBIDDEN_BY_SETTING = 5461;
    /// The project is being deleted, and accepts no new Applications. Use another project.
    PROJECT_DELETED = 5462;
    /// The RepoSync sets a field that only a RootSync may set, or that would use the engine's own
    /// disk or credentials. Fix the field that the message names.
    INVALID_REPOSYNC = 5470;
    /// A RepoSync, or a RootSync with `roleRefs`, declares an object that it may not manage. Remove
    /// the object, or move it to a RootSync without `roleRefs`.
    OUTSIDE_CONFINEMENT = 5471;
    /// The RepoSync's content names another repository or URL. Add it to `spec.sourceRepos`, or
    /// commit its files.
    REPOSYNC_REPO_NOT_PERMITTED = 5472;
    /// The root engine does not let the tenant engine act as the RepoSync's account. Ask the
    /// platform team to fix what the message names.
    REPOSYNC_NOT_SERVED = 5473;
}
