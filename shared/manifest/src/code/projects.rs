codes! { "Projects and application sources";
    /// The AppProject is invalid, or has a field that Tandem does not implement and that could
    /// change what it allows. None of its Applications sync until the field named is mended.
    INVALID_PROJECT = 5301;
    /// A setting of the AppProject has no effect. Its Applications sync all the same.
    PROJECT_NOTICE = 5302;
    /// The project does not allow a repository that the Application reads. Add it to the project's
    /// `sourceRepos`.
    REPO_NOT_PERMITTED = 5310;
    /// The project does not allow this cluster and namespace. Add them to the project's
    /// `destinations`.
    DESTINATION_NOT_PERMITTED = 5311;
    /// The project does not allow this kind. Remove the object, or change the project's list that
    /// the message names.
    KIND_NOT_PERMITTED = 5312;
    /// The project does not accept Applications from this namespace. Add it to the project's
    /// `sourceNamespaces`.
    APP_NAMESPACE_NOT_PERMITTED = 5313;
    /// The project names ServiceAccounts, but none for this destination. Add one to
    /// `destinationServiceAccounts`.
    NO_DESTINATION_ACCOUNT = 5314;
    /// One of the project's sync windows holds the sync. It starts when the window allows.
    SYNC_WINDOW_CLOSED = 5315;
    /// A source of the Application is invalid, or asks for something that Tandem does not do. Mend
    /// the field named.
    INVALID_SOURCE = 5401;
    /// A repository's Secret is invalid, or asks for something that Tandem does not do. Mend the
    /// key named.
    INVALID_REPO_SECRET = 5402;
    /// The project requires signed commits, and none of its `signatureKeys` is in
    /// `argocd-gpg-keys-cm`. Add the public key.
    MISSING_SIGNATURE_KEY = 5403;
    /// The sources declare one object more than once. The last one is used; remove the others.
    REPEATED_RESOURCE = 5404;
    /// The health checks in `argocd-cm` cannot be read. Mend the key named.
    INVALID_HEALTH_CHECK = 5450;
    /// A notification cannot be sent as subscribed. Mend the annotation or the key of
    /// `argocd-notifications-cm` named.
    INVALID_NOTIFICATION = 5451;
    /// A webhook secret in `argocd-secret` cannot be used, so its sender is refused. Mend the key
    /// named.
    INVALID_WEBHOOK_SECRET = 5452;
    /// A setting in `argocd-cm` or `argocd-cmd-params-cm` that restricts something cannot be read,
    /// so all that it could restrict waits. Mend the key named.
    UNREADABLE_SETTING = 5460;
    /// A setting in `argocd-cm` or `argocd-cmd-params-cm` forbids this. Ask the platform team about
    /// the key named.
    FORBIDDEN_BY_SETTING = 5461;
    /// The project is being deleted, and admits no new Application. Use another project.
    PROJECT_DELETED = 5462;
}
